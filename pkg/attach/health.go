package attach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/cluster"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// replyGrace is extra time for a node whose check has timed out to report what it was
// waiting for.
const replyGrace = 15 * time.Second

// Health asks a control plane to check the cluster, until it passes or the time
// is up. Each attempt reads the machines again and asks the next control plane.
//
// A cluster with fewer machines than it should have, or with one that has no
// address, is not healthy. Machines that are being deleted do not count. Errors
// of permission, certificates or arguments are not retried.
func (c *Cluster) Health(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.options.HealthTimeout)
	defer cancel()

	var (
		failure  error
		lastLine string
	)
	for attempt := 0; ; attempt++ {
		var line string
		err := c.checkHealth(ctx, attempt, func(message string) {
			line = message
			c.options.Progress(message)
		})
		if err == nil {
			return nil
		}
		if isPermanent(err) {
			return fmt.Errorf("check the health of %s/%s: %w", c.Namespace, c.Name, err)
		}
		// Keep the previous failure if this attempt ran out of time before it reported anything.
		if failure == nil || line != "" || contextErr(ctx) == nil {
			failure, lastLine = err, line
		}
		if ctx.Err() == nil {
			c.options.Progress(fmt.Sprintf("attempt %d: %v", attempt+1, err))
		}
		if !sleep(ctx, c.options.RetryInterval) {
			if lastLine != "" {
				failure = fmt.Errorf("%w; it was last %s", failure, lastLine)
			}
			return fmt.Errorf("cluster %s/%s is not healthy (%w): %w", c.Namespace, c.Name, ctx.Err(), failure)
		}
	}
}

func (c *Cluster) checkHealth(ctx context.Context, attempt int, progress func(string)) error {
	ctx, cancel := context.WithTimeout(ctx, c.options.AttemptTimeout+replyGrace)
	defer cancel()
	now := &Cluster{Namespace: c.Namespace, Name: c.Name, management: c.management, options: c.options}
	gaps, err := now.resolve(ctx)
	if err != nil {
		return err
	}
	defer now.Close()
	if len(gaps) > 0 {
		return incompleteError(strings.Join(gaps, "; "))
	}

	target := now.ControlPlanes[attempt%len(now.ControlPlanes)].String()
	stream, err := now.Talos.ClusterHealthCheck(client.WithNodes(ctx, target), c.options.AttemptTimeout,
		&cluster.ClusterInfo{ControlPlaneNodes: texts(now.ControlPlanes), WorkerNodes: texts(now.Workers)})
	if err == nil {
		err = readHealth(ctx, stream, progress)
	}
	if err != nil {
		return fmt.Errorf("ask %s: %w", target, err)
	}
	return nil
}

// readHealth passes a health check's messages to progress. It returns nil only if the
// stream ends cleanly after at least one message.
func readHealth(ctx context.Context, stream cluster.ClusterService_HealthCheckClient, progress func(string)) error {
	for received := false; ; received = true {
		message, err := stream.Recv()
		switch metadata := message.GetMetadata(); {
		case errors.Is(err, io.EOF) && !received:
			return errors.New("the stream ended before any check had run")
		case errors.Is(err, io.EOF):
			return contextErr(ctx)
		case err != nil:
			return err
		case metadata.GetStatus().GetCode() != 0:
			return status.ErrorProto(metadata.GetStatus())
		case metadata.GetError() != "":
			return errors.New(metadata.GetError())
		}
		progress(message.GetMessage())
	}
}

// contextErr is ctx.Err, but also checks the deadline itself: a server can act on a
// deadline before the context's timer fires.
func contextErr(ctx context.Context) error {
	if deadline, has := ctx.Deadline(); has && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// certificateError matches on text, which is all that gRPC passes on of a failed handshake.
var certificateError = regexp.MustCompile(`x509: |tls: .*certificate`)

// isPermanent reports whether another attempt would fail in the same way.
func isPermanent(err error) bool {
	switch status.Code(err) {
	case codes.PermissionDenied, codes.Unauthenticated, codes.InvalidArgument:
		return true
	case codes.Unavailable:
		return certificateError.MatchString(err.Error())
	case codes.Unknown:
		return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
	default:
		return false
	}
}
