// Package helm makes a HelmChart an ordinary Helm release, through Helm's SDK.
//
// The agent runs each sync in a process of its own. A chart's templates are a program that may
// never end or take all memory, and the SDK goes on writing after its context has ended. So a sync
// may be killed at any instant, and the next one finishes its work.
//
// A release that Thole did not install, or that Flux or Argo CD has come to manage, is never
// changed. A failed install is never uninstalled, which could delete data.
package helm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/klog/v2"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Command is the subcommand of thole that calls Serve.
const Command = "helm-sync"

// Request is all that one sync needs.
type Request struct {
	Chart   render.HelmChart
	Cluster resources.Access
	Source  Source
}

// Source says where charts come from.
type Source struct {
	// Bundle is the path of the node's bundle, or empty.
	Bundle string
	Access bundle.Access
}

// SyncApart runs Sync in a process of its own, which is killed when the context ends.
func SyncApart(ctx context.Context, request Request) (status render.HelmChartStatus) {
	input, err := json.Marshal(request)
	var output string
	if err == nil {
		output, err = command.RunSelf(ctx, string(input), Command)
	}
	if err == nil {
		err = json.Unmarshal([]byte(output), &status)
	}
	if err != nil {
		return unknown(request.Chart, "Helm did not finish", err)
	}
	return status
}

// Serve is the other end of SyncApart.
func Serve(ctx context.Context, input io.Reader, output io.Writer) error {
	// Helm's logs quote objects.
	slog.SetDefault(slog.New(slog.DiscardHandler))
	klog.SetSlogLogger(slog.Default())

	var request Request
	if err := json.NewDecoder(input).Decode(&request); err != nil {
		return fmt.Errorf("read the agent's request: %w", err)
	}
	return json.NewEncoder(output).Encode(Sync(ctx, request))
}
