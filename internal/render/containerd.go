package render

import (
	"fmt"

	"github.com/pelletier/go-toml/v2"

	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
)

// Runtime says where the container runtime's programs are.
type Runtime struct {
	Containerd, Shim, Runc string
	// CNIPlugins is the folder with the plugins of the built-in pod network.
	CNIPlugins string
}

// table is a section of a TOML file. containerd's own types for its config would
// bring the whole daemon into the agent.
type table = map[string]any

// Containerd renders the container runtime. All its paths are Thole's own, so
// that it can run beside Docker's.
func (n Node) Containerd(runtime Runtime) Service {
	pluginDirs := []string{paths.CNIPlugins}
	if runtime.CNIPlugins != paths.CNIPlugins {
		pluginDirs = append(pluginDirs, runtime.CNIPlugins)
	}
	settings := table{
		"version": 3,
		"root":    paths.ContainerdRoot,
		"state":   paths.ContainerdState,
		"imports": []string{},
		// It would create /opt/containerd.
		"disabled_plugins": []string{"io.containerd.internal.v1.opt"},
		"grpc":             table{"address": paths.ContainerdSocket},
		"ttrpc":            table{"address": paths.ContainerdSocket + ".ttrpc"},
		"plugins": table{
			"io.containerd.nri.v1.nri": table{"socket_path": paths.Run + "/nri.sock"},
			"io.containerd.cri.v1.images": table{
				"pinned_images": table{"sandbox": release.PauseImage},
				"registry":      table{"config_path": paths.RuntimeConfig + "/hosts"},
			},
			"io.containerd.cri.v1.runtime": table{
				"restrict_oom_score_adj":     !n.Host.CanLowerOOMScore,
				"disable_apparmor":           !n.Host.AppArmor,
				"disable_hugetlb_controller": !n.Host.HugeTLB,
				"cni":                        table{"bin_dirs": pluginDirs, "conf_dir": paths.CNIConfig, "use_internal_loopback": true},
				"containerd": table{"runtimes": table{"runc": table{
					"runtime_type": "io.containerd.runc.v2",
					"runtime_path": runtime.Shim,
					"options":      table{"BinaryName": runtime.Runc, "Root": paths.Run + "/runc", "SystemdCgroup": n.Host.Systemd},
				}}},
			},
		},
	}
	text, err := toml.Marshal(settings)
	if err != nil {
		panic(fmt.Errorf("encode containerd's config: %w", err))
	}

	path := paths.RuntimeConfig + "/containerd.toml"
	return Service{Args: []string{"--config=" + path}, Files: fileset.Set{Files: []fileset.File{{Path: path, Content: text}}}}
}
