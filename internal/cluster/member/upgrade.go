package member

import (
	"context"
	"errors"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

// ErrCannotUpgrade is the error for a node whose Thole is older than upgrades through the API.
var ErrCannotUpgrade = errors.New("its Thole is too old to be upgraded through the API; install a newer package on the host once")

// readRelease returns nil for a node that cannot be upgraded.
func readRelease(ctx context.Context, c *connection) (*resources.ReleaseStatus, error) {
	running, err := optional(ctx, c, resources.Release)
	if status.Code(err) == codes.PermissionDenied {
		return nil, nil
	}
	return running, err
}

// UpgradeThole makes a node run a version of Thole, and waits until that has passed its trial.
// If it does not pass, the earlier version has returned.
func (n Node) UpgradeThole(ctx context.Context, version string, progress Progress) error {
	// An earlier attempt may have been cut off during its trial.
	if before, err := n.awaitRelease(ctx, progress); err != nil || release.Same(before.Running, version) {
		return err
	}
	image := release.Image(version)
	progress("the image " + image + ", and the node's checks")
	if err := n.call(ctx, transferTimeout, func(ctx context.Context, c *connection) error {
		_, err := c.Upgrade(ctx, &machine.UpgradeRequest{Image: image}) //nolint:staticcheck // Its successor leaves a reboot to the client.
		return err
	}); err != nil {
		return err
	}
	switch after, err := n.awaitRelease(ctx, progress); {
	case err != nil:
		return err
	case after.Failure != "":
		return errors.New(Printable(after.Failure))
	case !release.Same(after.Running, version):
		return fmt.Errorf("it now runs Thole %s, which is what the image %s has", Printable(after.Running), image)
	default:
		return nil
	}
}

// awaitRelease waits until no release is on trial.
func (n Node) awaitRelease(ctx context.Context, progress Progress) (running *resources.ReleaseStatus, err error) {
	err = await(ctx, progress, func() (string, error) {
		switch err := n.call(ctx, probeTimeout, func(ctx context.Context, c *connection) (err error) {
			running, err = readRelease(ctx, c)
			return err
		}); {
		case err != nil:
			return "its API: " + err.Error(), nil
		case running == nil:
			return "", ErrCannotUpgrade
		case running.Upgrading():
			return Printable(running.Waiting()), nil
		default:
			return "", nil
		}
	})
	return running, err
}
