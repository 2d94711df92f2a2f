package render

import (
	"maps"
	"slices"

	"github.com/tholepin/thole/internal/hostspec"
)

// The services that run as processes of the host.
const (
	ContainerdService = "containerd"
	EtcdService       = "etcd"
	KubeletService    = "kubelet"
	KubePrismService  = "kubeprism"
)

// Service is how to run a program on the host. It runs as the owner of its files.
type Service struct {
	// Image is where the program comes from, unless it is the host's.
	Image string
	Args  []string
	Env   []string
	Files hostspec.FileSet
}

// ServiceEnv returns the environment that the config gives the services.
func (n Node) ServiceEnv() []string {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(n.Env)) {
		env = append(env, name+"="+n.Env[name])
	}
	return env
}
