package attach_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/cluster"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type (
	request = *cluster.HealthCheckRequest
	stream  = cluster.ClusterService_HealthCheckServer
)

func say(s stream, message string) error {
	return s.Send(&cluster.HealthCheckProgress{Message: message})
}

func TestHealthRotatesAndResolvesAgainUntilAStreamEndsCleanly(t *testing.T) {
	f := newFixture(t, "v1beta2", false)
	var attempt atomic.Int32
	f.health = func(r request, s stream) error {
		n := attempt.Add(1)
		if n == 3 {
			return nil
		}
		_ = say(s, fmt.Sprint(metadata.ValueFromIncomingContext(s.Context(), "nodes"), r.ClusterInfo.ControlPlaneNodes, r.ClusterInfo.WorkerNodes, r.WaitTimeout.AsDuration()))
		switch n {
		case 1:
			return status.Error(codes.Canceled, "gone")
		case 2:
			f.set("Machine/worker-0", "metadata.deletionTimestamp", deleted)
			f.set("MachineDeployment/worker-0", "spec.replicas", "0")
			return s.Send(&cluster.HealthCheckProgress{Metadata: &common.Metadata{Error: "inside a message"}})
		default:
			return nil
		}
	}
	var lines []string
	f.options.Progress = func(line string) { lines = append(lines, line) }

	require.NoError(t, f.mustOpen().Health(t.Context()))
	assert.Equal(t, []string{
		"[192.0.2.1] [192.0.2.1 192.0.2.2] [192.0.2.11 2001:db8::12] 3m0s", "attempt 1: ask 192.0.2.1: rpc error: code = Canceled desc = gone",
		"[192.0.2.2] [192.0.2.1 192.0.2.2] [192.0.2.11 2001:db8::12] 3m0s", "attempt 2: ask 192.0.2.2: inside a message",
		"attempt 3: ask 192.0.2.1: the stream ended before any check had run",
		"[192.0.2.2] [192.0.2.1 192.0.2.2] [2001:db8::12] 3m0s",
	}, lines)
}

func TestACancelledCheckFailsWithWhatItWaitedFor(t *testing.T) {
	f := newFixture(t, "v1beta2", false)
	f.health = func(_ request, s stream) error {
		_ = say(s, "waiting for etcd")
		<-s.Context().Done()
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	f.options.Progress = func(string) { cancel() }
	err := f.mustOpen().Health(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "waiting for etcd")
}

func TestRefusalsAreNotRetried(t *testing.T) {
	for _, refusal := range []*status.Status{
		status.New(codes.PermissionDenied, "role"), status.New(codes.InvalidArgument, "address"), status.New(codes.Unavailable, "x509: unknown authority"),
	} {
		f := newFixture(t, "v1beta2", false)
		var attempts atomic.Int32
		f.health = func(_ request, s stream) error {
			if attempts.Add(1) > 1 {
				return say(s, "OK")
			}
			return s.Send(&cluster.HealthCheckProgress{Metadata: &common.Metadata{Error: refusal.Message(), Status: refusal.Proto()}})
		}
		assert.ErrorContains(t, f.mustOpen().Health(t.Context()), refusal.Message())
	}
}

func TestAHalfBuiltClusterIsNotHealthy(t *testing.T) {
	for _, test := range []struct{ object, field, value, want string }{
		{"Machine/worker-1", "status.phase", "Provisioning", "Machine team/worker-1: status.phase"},
		{"Machine/worker-1", "status.addresses", "[]", "Machine team/worker-1: status.addresses"},
		{"Machine/worker-1", "", "", "MachineDeployment team/worker-1: spec.replicas is 1"},
		{"Machine/cp-1", "metadata.deletionTimestamp", deleted, "only 1 of 2 machines exist (TalosControlPlane team/generated-x7k2p: spec.replicas is 2)"},
	} {
		f := newFixture(t, "v1beta2", false)
		f.set(test.object, test.field, test.value)
		f.health = func(_ request, s stream) error { return say(s, "OK") }
		ctx, cancel := context.WithCancel(t.Context())
		f.options.Progress = func(line string) {
			if strings.HasPrefix(line, "attempt 2") {
				cancel()
			}
		}
		assert.ErrorContains(t, f.mustOpen().Health(ctx), test.want)
		cancel()
	}
}
