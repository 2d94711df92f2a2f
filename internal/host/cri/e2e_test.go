//go:build e2e && linux

package cri_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/test/e2e/barecontainerd"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func TestContainerdKeepsTheContract(t *testing.T) {
	socket := barecontainerd.Start(t)
	store, err := images.Connect(socket)
	require.NoError(t, err)
	defer store.Close()
	_, err = store.Import(t.Context(), barecontainerd.Archive(t, barecontainerd.SandboxImage, harness.BusyboxImage(t, "sleep", "600")))
	require.NoError(t, err)

	client, err := cri.New(socket)
	require.NoError(t, err)
	defer client.Close()
	cri.RunContract(t, client, barecontainerd.SandboxImage)
}
