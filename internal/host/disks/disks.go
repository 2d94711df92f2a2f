// Package disks lists the host's block devices. It only reads sysfs, and opens no device.
package disks

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// sysfs counts sizes in these units, whatever a disk's own sectors are.
const sizeUnit = 512

// Disk is a block device that is not a partition. A field is zero if the driver does not give it.
type Disk struct {
	// Name is the name in /dev.
	Name                          string
	Size                          uint64
	SectorSize                    uint
	Model, Serial, Modalias, WWID string
	Readonly, Rotational, CDROM   bool
}

// List returns the disks that have a size, which leaves out unused loop devices and empty drives.
func List() ([]Disk, error) { return list(os.DirFS("/sys/block")) }

func list(sysBlock fs.FS) ([]Disk, error) {
	devices, err := fs.ReadDir(sysBlock, ".")
	if err != nil {
		return nil, fmt.Errorf("list the disks in /sys/block: %w", err)
	}
	var disks []Disk
	for _, device := range devices {
		// attribute returns the first that exists: drivers differ in where they put one.
		attribute := func(names ...string) string {
			for _, name := range names {
				if value, err := fs.ReadFile(sysBlock, path.Join(device.Name(), name)); err == nil {
					return strings.TrimSpace(string(value))
				}
			}
			return ""
		}
		units, _ := strconv.ParseUint(attribute("size"), 10, 64)
		if units == 0 {
			continue
		}
		sector, _ := strconv.ParseUint(attribute("queue/logical_block_size"), 10, 32)
		disks = append(disks, Disk{
			Name: device.Name(), Size: units * sizeUnit, SectorSize: uint(sector),
			Model: attribute("device/model"), Serial: attribute("serial", "device/serial"), Modalias: attribute("device/modalias"), WWID: attribute("wwid", "device/wwid"),
			Readonly: attribute("ro") == "1", Rotational: attribute("queue/rotational") == "1", CDROM: strings.HasPrefix(device.Name(), "sr"),
		})
	}
	return disks, nil
}
