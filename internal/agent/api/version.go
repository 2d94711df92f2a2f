package api

import (
	"cmp"
	"context"
	"runtime"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

func (m machineService) Version(context.Context, *emptypb.Empty) (*machine.VersionResponse, error) {
	mode := "metal"
	if resources.HostFacts.Get(m.view).SharedKernel {
		mode = "container"
	}
	return &machine.VersionResponse{Messages: []*machine.Version{{
		Version:  &machine.VersionInfo{Tag: cmp.Or(m.node.Tag, release.TalosTag), Sha: release.Version(), GoVersion: runtime.Version(), Os: runtime.GOOS, Arch: runtime.GOARCH},
		Platform: &machine.PlatformInfo{Name: mode, Mode: mode},
		Features: &machine.FeaturesInfo{Rbac: true},
	}}}, nil
}
