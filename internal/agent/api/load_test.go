package api

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

func liveHeap() int {
	// The second collection empties gRPC's pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// follower is an open stream. It reads until the text has come.
type follower func(text string) error

func followerOf[T any](stream grpc.ServerStreamingClient[T], err error, has func(*T, string) bool) (follower, error) {
	if err == nil {
		// Each stream begins with a message, after which it misses nothing.
		_, err = stream.Recv()
	}
	return func(text string) error {
		for {
			if message, err := stream.Recv(); err != nil || has(message, text) {
				return err
			}
		}
	}, err
}

func TestStreamsThatAreNotReadBlockNothing(t *testing.T) {
	const (
		streams, reading = 200, 20
		rounds, changes  = 8, 100
		// By the end, 8 MB or more is pending on each stream that is not read.
		changeSize, perStream = 10 << 10, 1 << 20
	)
	pod, runtimeClient := startRuntime(t)
	pod.log(t, runningID, "first\n")
	n := startControlPlane(t, Node{Runtime: runtimeClient})

	// A controller shares the watched resource with the clients.
	resources.Boot.Put(n, resources.BootID{})
	n.Start(reconcile.Controller{
		Name: "echo", Inputs: []resources.Ref{resources.Boot}, Outputs: []resources.Ref{resources.HostPrepared},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			resources.HostPrepared.Put(p, resources.Milestone{Note: resources.Boot.Get(p).ID})
			return nil
		},
	})

	idle := runtime.NumGoroutine()
	// The clients are in this process, and their own buffers must stay small.
	conn := n.dial(n.server.address, clientCertificate(t, role.Reader), grpc.WithStaticStreamWindowSize(64<<10))
	// Under the race detector the rounds take two minutes, which would use up callContext's
	// timeout.
	ctx, hangUp := context.WithTimeout(t.Context(), 6*time.Minute)
	defer hangUp()
	var readers []follower
	for i := range streams {
		var (
			follow follower
			err    error
		)
		if boot := resources.Boot.Pointer(); i%2 == 0 {
			stream, failure := cosiapi.NewStateClient(conn).Watch(ctx, &cosiapi.WatchRequest{Namespace: boot.Namespace(), Type: boot.Type(), Options: &cosiapi.WatchOptions{}, ApiVersion: 1})
			follow, err = followerOf(stream, failure, func(reply *cosiapi.WatchResponse, text string) bool {
				return strings.Contains(reply.Event[len(reply.Event)-1].GetResource().GetSpec().GetYamlSpec(), text)
			})
		} else {
			stream, failure := machine.NewMachineServiceClient(conn).Logs(ctx, &machine.LogsRequest{Namespace: "k8s.io", Id: "shop/web:app", TailLines: -1, Follow: true})
			var end string
			follow, err = followerOf(stream, failure, func(piece *common.Data, text string) bool {
				end = end[max(len(end)-len(text), 0):] + string(piece.Bytes)
				return strings.Contains(end, text)
			})
		}
		require.NoError(t, err)
		if i < reading {
			readers = append(readers, follow)
		}
	}

	before, filler := liveHeap(), strings.Repeat("x", changeSize)
	for round := range rounds {
		mark := fmt.Sprintf("round-%d", round)
		var group errgroup.Group
		for _, follow := range readers {
			group.Go(func() error { return follow(mark) })
		}
		for range changes {
			resources.Boot.Put(n, resources.BootID{ID: filler})
		}
		resources.Boot.Put(n, resources.BootID{ID: mark})
		pod.log(t, runningID, strings.Repeat(filler+"\n", changes)+mark+"\n")

		require.NoError(t, group.Wait())
		n.Eventually(func(t *assert.CollectT) {
			assert.Equal(t, &resources.Milestone{Note: mark}, resources.HostPrepared.Get(n))
		})
	}
	grown := liveHeap() - before
	t.Logf("the heap grew by %d KiB a stream", grown/streams>>10)
	assert.Less(t, grown, streams*perStream)

	hangUp()
	n.Eventually(func(t *assert.CollectT) { assert.Less(t, runtime.NumGoroutine(), idle+streams/4) })
}

func TestOversizedRequestsAreRefused(t *testing.T) {
	n := startControlPlane(t, Node{Apply: func(context.Context, resources.ApplyRequest) (resources.ApplyResult, error) {
		t.Error("the request got through")
		return resources.ApplyResult{}, nil
	}})
	admin := n.as(role.Admin)
	_, err := admin.ApplyConfiguration(callContext(t), &machine.ApplyConfigurationRequest{Data: make([]byte, constants.GRPCMaxMessageSize), Mode: machine.ApplyConfigurationRequest_AUTO})
	assertCode(t, codes.ResourceExhausted, err)
	assert.NoError(t, invoke(callContext(t), n.connect(role.Admin), machinePrefix+"Version"))
}
