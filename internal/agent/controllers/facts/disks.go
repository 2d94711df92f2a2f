package facts

import (
	"context"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/block"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/disks"
	"github.com/tholepin/thole/internal/resources"
)

// Disks shows the host's disks to clients. Thole uses none, but Terraform configurations for Talos
// often read them to choose the install disk.
func Disks() reconcile.Controller {
	return reconcile.Controller{
		Name:    "disks",
		Outputs: []resources.Ref{resources.Disks},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			p.After(time.Minute)
			all, err := disks.List()
			if err != nil {
				// No part of the node needs the list, so its absence must not count as a wait.
				p.Log.Debug(err.Error())
			}
			for _, disk := range all {
				spec := block.DiskSpec{
					DevPath: "/dev/" + disk.Name, SectorSize: disk.SectorSize, Model: disk.Model, Serial: disk.Serial, Modalias: disk.Modalias, WWID: disk.WWID,
					Readonly: disk.Readonly, Rotational: disk.Rotational, CDROM: disk.CDROM,
				}
				spec.SetSize(disk.Size)
				resources.Disks.ID(disk.Name).Put(p, spec)
			}
			return nil
		},
	}
}
