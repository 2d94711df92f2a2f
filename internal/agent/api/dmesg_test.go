package api

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/resources"
)

func TestKernelLog(t *testing.T) {
	// A pipe that is kept open for writing never returns EOF, like /dev/kmsg.
	device := filepath.Join(t.TempDir(), "kmsg")
	require.NoError(t, syscall.Mkfifo(device, 0o600))
	kernel, err := os.OpenFile(device, os.O_RDWR, 0)
	require.NoError(t, err)
	defer kernel.Close()
	log := func(text string) {
		_, err := kernel.WriteString(text)
		require.NoError(t, err)
	}
	booted, records := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), make(chan string, 9)
	out := dataWriter(func(data *common.Data) error { records <- string(data.Bytes); return nil })

	log("6,1,1500000,-;eth0: up; fast\n SUBSYSTEM=net\n28,2,2000000,c,caller=T1;low\n2047,3,0,-;odd\n")
	require.NoError(t, readKernelLog(t.Context(), device, &machine.DmesgRequest{}, booted, out))
	require.Len(t, records, 3)
	assert.Equal(t, "kern:    info: [2030-01-02T03:04:06.5Z]: eth0: up; fast\n", <-records)
	assert.Equal(t, "daemon: warning: [2030-01-02T03:04:07Z]: low\n", <-records)
	assert.Equal(t, "255:   debug: [2030-01-02T03:04:05Z]: odd\n", <-records)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() { ended <- readKernelLog(ctx, device, &machine.DmesgRequest{Follow: true}, booted, out) }()
	for _, text := range []string{"later", "later still"} {
		log("3,4,0,-;" + text + "\n")
		select {
		case record := <-records:
			assert.Contains(t, record, text)
		case err := <-ended:
			require.FailNow(t, "it stopped following", "%v", err)
		}
	}
	cancel()
	assert.NoError(t, <-ended)
}

func TestTheKernelLogOfASharedKernelIsForAdministrators(t *testing.T) {
	n := startControlPlane(t, Node{})
	host := *resources.HostFacts.Get(n)
	host.SharedKernel = true
	resources.HostFacts.Put(n, host)
	_, err := download(n.as(role.Operator).Dmesg(callContext(t), &machine.DmesgRequest{}))
	assertCode(t, codes.PermissionDenied, err)
}
