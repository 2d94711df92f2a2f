package member

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/cluster/replies"
)

// Preview is what a configured node says that it would do with a config.
type Preview struct {
	// Text is the masked difference, after a summary of what would restart.
	Text     string
	Warnings []string
	// Refusal is set instead if the node would not take the config.
	Refusal string
}

// Preview asks a node about a config, and changes nothing.
func (n Node) Preview(ctx context.Context, config []byte) (preview Preview, err error) {
	err = n.call(ctx, callTimeout, func(ctx context.Context, c *connection) error {
		reply, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: config, Mode: machine.ApplyConfigurationRequest_NO_REBOOT, DryRun: true})
		message := replies.FirstMessage(reply.GetMessages())
		// The first line says that this is a dry run.
		_, preview.Text, _ = strings.Cut(Printable(message.GetModeDetails()), "\n")
		for _, warning := range message.GetWarnings() {
			preview.Warnings = append(preview.Warnings, Printable(warning))
		}
		return err
	})
	if status.Code(err) == codes.InvalidArgument {
		return Preview{Refusal: err.Error()}, nil
	}
	return preview, err
}

// ErrNotStored is in the error of Change if the node has refused the config, and so still has its earlier one.
var ErrNotStored = errors.New("the node has refused the config")

// Change gives a node a config, and waits until each part of it has passed its trial.
func (n Node) Change(ctx context.Context, config []byte, progress Progress) error {
	err := n.retry(ctx, progress, func(ctx context.Context, c *connection) error {
		_, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: config, Mode: machine.ApplyConfigurationRequest_NO_REBOOT})
		return err
	})
	if status.Code(err) == codes.InvalidArgument {
		return fmt.Errorf("%w: %w", ErrNotStored, err)
	} else if err != nil {
		return err
	}
	return n.AwaitTrial(ctx, progress)
}

// AwaitTrial waits until no change is under way. It fails if one was refused or rolled back.
func (n Node) AwaitTrial(ctx context.Context, progress Progress) error {
	return await(ctx, progress, func() (string, error) {
		var trial Trial
		err := n.call(ctx, probeTimeout, func(ctx context.Context, c *connection) (err error) {
			trial, err = readTrial(ctx, c)
			return err
		})
		switch {
		case err != nil:
			return "its API: " + err.Error(), nil
		case trial.Changing == "" && trial.Rejected != nil:
			return "", errors.New(strings.Join(trial.Rejected, "; "))
		default:
			return trial.Changing, nil
		}
	})
}
