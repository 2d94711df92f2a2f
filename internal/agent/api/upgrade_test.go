package api

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/host/pullfault"
)

type busyReleases struct{ Releases }

func (busyReleases) CheckIdle() error { return errors.New("a trial has not ended") }

// The image has no valid name, so a pull would fail with another message.
func TestABusyNodeRefusesAnUpgradeBeforeItPulls(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{Releases: busyReleases{}})
	_, err := n.server.upgrade(t.Context(), "no image", false)
	assertCode(t, codes.FailedPrecondition, err)
	assert.ErrorContains(t, err, "upgrade Thole: a trial has not ended")
}

func TestAFailedPullOfAReleaseHasTheRemedyForItsCause(t *testing.T) {
	refused := status.Error(codes.Unavailable, "connection refused")
	for want, cause := range map[string]error{
		"ask containerd for the image: connection refused; see 'talosctl service containerd'": refused,
		"pull image a:1: connection refused; the image must be a release of Thole":            &pullfault.Error{Image: "a:1", Err: refused},
		"parse image name; the image must be a release of Thole":                              status.Error(codes.InvalidArgument, "parse image name"),
	} {
		err := releasePullError(cause)
		assertCode(t, codes.FailedPrecondition, err)
		assert.ErrorContains(t, err, want)
	}
}
