// Package testconfig makes machine configs for tests, as "talosctl gen config" does.
//
// All configs of one process share their keys, which are made when first needed:
// the project holds no private key.
package testconfig

import (
	"net/netip"
	"sync"
	"testing"

	talos "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
)

// Host is an ordinary server, and the first control plane of the configs' cluster.
func Host() render.Host {
	return render.Host{
		Hostname:    "node-1",
		Addresses:   []netip.Addr{netip.MustParseAddr("198.51.100.10"), netip.MustParseAddr("2001:db8::10")},
		Nameservers: []netip.Addr{netip.MustParseAddr("198.51.100.53")},
		Systemd:     true, CgroupV2: true, HugeTLB: true, AppArmor: true, CanLowerOOMScore: true,
	}
}

var bundle = sync.OnceValues(func() (*secrets.Bundle, error) {
	// This contract has no RSA key, which takes seconds to make.
	return secrets.NewBundle(secrets.NewClock(), talos.TalosVersion1_6)
})

// Secrets returns the configs' keys.
func Secrets(t testing.TB) *secrets.Bundle {
	t.Helper()
	keys, err := bundle()
	require.NoError(t, err)
	return keys
}

// Text returns a config with strategic merge patches applied.
func Text(t testing.TB, typ machine.Type, patches ...string) []byte {
	t.Helper()
	input, err := generate.NewInput("test", "https://198.51.100.10:6443", release.KubernetesVersion,
		generate.WithSecretsBundle(Secrets(t)), generate.WithVersionContract(talos.TalosVersion1_12))
	require.NoError(t, err)
	provider, err := input.Config(typ)
	require.NoError(t, err)

	for _, text := range patches {
		patch, err := configpatcher.LoadPatch([]byte(text))
		require.NoError(t, err)
		patched, err := configpatcher.Apply(configpatcher.WithConfig(provider), []configpatcher.Patch{patch})
		require.NoError(t, err)
		provider, err = patched.Config()
		require.NoError(t, err)
	}
	text, err := provider.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
	require.NoError(t, err)
	return text
}

// Node returns such a config on Host.
func Node(t testing.TB, typ machine.Type, patches ...string) render.Node {
	t.Helper()
	cfg, findings := config.Load(Text(t, typ, patches...))
	require.NoError(t, findings.Err())
	return render.Node{Model: cfg.Model, Host: Host()}
}
