//go:build linux

package bringup

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"testing"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/crypto/x509"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/resources"
)

// scriptedNode answers each call with the next of its errors.
type scriptedNode struct {
	machineapi.UnimplementedMachineServiceServer
	answers chan error
}

func (s scriptedNode) ApplyConfiguration(context.Context, *machineapi.ApplyConfigurationRequest) (*machineapi.ApplyConfigurationResponse, error) {
	return &machineapi.ApplyConfigurationResponse{Messages: []*machineapi.ApplyConfiguration{{Warnings: []string{"careful"}}}}, <-s.answers
}

func (s scriptedNode) Bootstrap(context.Context, *machineapi.BootstrapRequest) (*machineapi.BootstrapResponse, error) {
	return &machineapi.BootstrapResponse{}, <-s.answers
}

func (s scriptedNode) Version(context.Context, *emptypb.Empty) (*machineapi.VersionResponse, error) {
	return &machineapi.VersionResponse{}, <-s.answers
}

// serve starts a node with a certificate from a new cluster's CA.
func serve(t *testing.T, waits map[string]resources.Wait) (node Node, answer func(...error)) {
	configs, err := Generate(layout(1, 0), "1.34.3", Patches{})
	require.NoError(t, err)
	cfg, err := configloader.NewFromBytes(configs.ControlPlane)
	require.NoError(t, err)
	ca, err := x509.NewCertificateAuthorityFromCertificateAndKey(cfg.Machine().Security().IssuingCA())
	require.NoError(t, err)
	pair, err := x509.NewKeyPair(ca, x509.IPAddresses([]net.IP{{127, 0, 0, 1}}))
	require.NoError(t, err)

	state, err := resources.NewState(t.Context(), nil)
	require.NoError(t, err)
	for id, wait := range waits {
		require.NoError(t, state.Create(t.Context(), resources.Waits.ID(id).New(wait)))
	}

	script := scriptedNode{answers: make(chan error, 2)}
	api := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{*pair.Certificate}, MinVersion: tls.VersionTLS13})))
	machineapi.RegisterMachineServiceServer(api, script)
	cosiapi.RegisterStateServer(api, server.NewState(state))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = api.Serve(listener) }()
	t.Cleanup(api.Stop)

	return Node{Endpoint: netip.MustParseAddrPort(listener.Addr().String()), Talosconfig: configs.Talosconfig}, func(errs ...error) {
		for _, err := range errs {
			script.answers <- err
		}
	}
}

func TestTalosCalls(t *testing.T) {
	cause := resources.Wait{Reason: "etcd exited", Failing: true, Service: "etcd"}
	node, answer := serve(t, map[string]resources.Wait{"20-api": {Reason: "no etcd"}, "10-etcd": cause})
	unavailable := status.Error(codes.Unavailable, "starting")
	apply := func(answers ...error) error {
		answer(answers...)
		_, err := node.Apply(t.Context(), nil)
		return err
	}

	assert.Equal(t, NotYet("starting"), apply(unavailable, unavailable))
	assert.NoError(t, apply(unavailable, nil), "a node that takes our certificate has our config")
	assert.Equal(t, errors.New("machine.type: unknown"), apply(status.Error(codes.InvalidArgument, "machine.type: unknown")))
	answer(nil)
	warnings, err := node.Apply(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"careful"}, warnings)

	answer(status.Error(codes.FailedPrecondition, "no runtime"), status.Error(codes.AlreadyExists, "done"))
	assert.Equal(t, NotYet("no runtime"), node.Bootstrap(t.Context()))
	assert.NoError(t, node.Bootstrap(t.Context()))

	waits, err := node.Waits(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []resources.Wait{cause, {Reason: "no etcd"}}, waits)
}
