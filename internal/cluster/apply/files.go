package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"

	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/host/files"
)

// This file has what an apply writes beside the cluster file. All of it is secret.

// writeCredentials comes before any node gets a config, which only these secrets could then change.
func (r *run) writeCredentials(context.Context) error {
	if r.newSecrets {
		text, err := r.secrets.Bytes()
		if err == nil {
			err = writeNew(r.File.SecretsPath(), text)
		}
		if err != nil {
			return fmt.Errorf("save the cluster's secrets: %w", err)
		}
	}
	text, err := r.talosconfig(r.plan, false).Bytes()
	if err == nil {
		err = files.Write(r.File.Beside("talosconfig"), text, files.Private)
	}
	return err
}

// writeNew writes a whole file or none, and never replaces one.
func writeNew(path string, text []byte) error {
	temporary := fmt.Sprintf("%s.%d", path, os.Getpid())
	if err := files.Write(temporary, text, files.Private); err != nil {
		return err
	}
	return errors.Join(files.Link(temporary, path), os.Remove(temporary))
}

// talosconfig has the control planes as its endpoints, or only those that answer.
func (c *Cluster) talosconfig(plan *Plan, answering bool) *talosconfig.Config {
	var endpoints []string
	for _, n := range plan.survey.nodes {
		if n.controlPlane() && (!answering || n.Problem == nil) {
			endpoints = append(endpoints, n.Address.String())
		}
	}
	return talosconfig.NewConfig(c.File.Name, endpoints, c.secrets.TalosCA(), c.admin)
}

func (r *run) writeKubeconfig(ctx context.Context) error {
	text, err := r.servers(r.plan.survey, nil).Kubeconfig(ctx)
	if err != nil {
		return fmt.Errorf("get a kubeconfig: %w", err)
	}
	return files.Write(r.File.Beside("kubeconfig"), text, files.Private)
}

func (r *run) saveSnapshot(ctx context.Context, _ member.Progress) (err error) {
	path := r.File.Beside(fmt.Sprintf("%s-%s-%s.snapshot", r.File.Name, r.plan.Upgrade.From, time.Now().UTC().Format("20060102T150405Z")))
	for _, server := range r.servers(r.plan.survey, nil) {
		if err = files.WriteWith(path, files.Private, func(file io.Writer) error { return server.Snapshot(ctx, file) }); err == nil {
			r.result.Snapshot = path
			break
		}
	}
	return err
}
