//go:build linux

package bringup

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestOnlyPassingErrorsAreRetried(t *testing.T) {
	assert.NoError(t, classify(nil))
	assert.Equal(t, NotYet("starting"), classify(status.Error(codes.Unavailable, "starting")))
	assert.Equal(t, NotYet("no runtime"), classify(status.Error(codes.FailedPrecondition, "no runtime")))
	assert.Equal(t, errors.New("machine.type: unknown"), classify(status.Error(codes.InvalidArgument, "machine.type: unknown")))
}
