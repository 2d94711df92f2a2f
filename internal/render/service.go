package render

import "github.com/tholepin/thole/internal/host/fileset"

// The services that run as processes of the host.
const (
	ContainerdService = "containerd"
	EtcdService       = "etcd"
	KubeletService    = "kubelet"
)

// Service is how to run a program on the host. It runs as the owner of its files.
type Service struct {
	Args  []string
	Env   []string
	Files fileset.Set
}
