package api

import (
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
	tag := release.TalosTag
	if m.node.Tag != nil {
		tag = m.node.Tag()
	}
	return &machine.VersionResponse{Messages: []*machine.Version{{
		Version:  &machine.VersionInfo{Tag: tag, Sha: release.Version(), GoVersion: runtime.Version(), Os: runtime.GOOS, Arch: runtime.GOARCH},
		Platform: &machine.PlatformInfo{Name: mode, Mode: mode},
		Features: &machine.FeaturesInfo{Rbac: true},
	}}}, nil
}
