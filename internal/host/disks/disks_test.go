package disks

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestListReadsWhatEachDriverGives(t *testing.T) {
	sysBlock := fstest.MapFS{}
	for name, value := range map[string]string{
		"loop0/size":   "0",
		"nvme0n1/size": "8", "nvme0n1/queue/logical_block_size": "4096", "nvme0n1/device/model": "Quick  ", "nvme0n1/device/serial": "S1", "nvme0n1/wwid": "eui.1",
		"sr0/size": "4", "sr0/ro": "1", "sr0/device/wwid": "t10.2",
		"vda/size": "2", "vda/ro": "0", "vda/serial": "S2", "vda/queue/rotational": "1", "vda/device/modalias": "virtio:d2",
	} {
		sysBlock[name] = &fstest.MapFile{Data: []byte(value + "\n")}
	}
	disks, err := list(sysBlock)
	require.NoError(t, err)
	assert.Equal(t, []Disk{
		{Name: "nvme0n1", Size: 4096, SectorSize: 4096, Model: "Quick", Serial: "S1", WWID: "eui.1"},
		{Name: "sr0", Size: 2048, WWID: "t10.2", Readonly: true, CDROM: true},
		{Name: "vda", Size: 1024, Serial: "S2", Modalias: "virtio:d2", Rotational: true},
	}, disks)
}
