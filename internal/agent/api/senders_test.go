package api

import (
	"context"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

func TestAConfigArrivesWithItsSenders(t *testing.T) {
	requests := make(chan resources.ApplyRequest, 1)
	parts := Node{Apply: func(_ context.Context, request resources.ApplyRequest) (resources.ApplyResult, error) {
		requests <- request
		return resources.ApplyResult{}, nil
	}}
	port := freePort(t)
	endpoint := newNode(t, "127.0.0.2", port, parts).configure(machinetype.TypeControlPlane).listen()
	worker := newNode(t, "127.0.0.3", port, parts).configure(machinetype.TypeWorker).listen()

	admin, forwarder := string(role.Admin), string(role.Impersonator)
	for _, test := range []struct{ metadata, want []string }{
		{nil, []string{admin}},
		{[]string{"nodes", endpoint.ip}, []string{admin}},
		{[]string{"nodes", worker.ip}, []string{admin, forwarder}},
		{[]string{"node", worker.ip, hopsKey, encodeHop(resources.Sender{})}, []string{admin, forwarder}},
	} {
		_, err := endpoint.as(role.Admin).ApplyConfiguration(callContext(t, test.metadata...), &machine.ApplyConfigurationRequest{DryRun: true})
		require.NoError(t, err, test.metadata)
		var got []string
		for _, sender := range (<-requests).Senders {
			assert.True(t, sender.Address.IsLoopback(), sender.Address)
			require.Len(t, sender.Chain, 1)
			got = append(got, sender.Chain[0].Subject.Organization...)
		}
		assert.Equal(t, test.want, got, test.metadata)
	}
}
