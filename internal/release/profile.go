package release

import (
	"cmp"
	"slices"

	semver "k8s.io/apimachinery/pkg/util/version"
)

// Talos is a minor version of Talos that a node can report. A client's "upgrade-k8s" aborts if a
// node reports a newer one than its own, or one whose range lacks the wanted Kubernetes.
type Talos struct {
	Minor int
	Tag   string
	// OldestKubernetes and NewestKubernetes are minor versions.
	OldestKubernetes, NewestKubernetes uint
}

// TalosVersions are in ascending order.
var TalosVersions = []Talos{
	{Minor: 12, Tag: TalosTag, OldestKubernetes: 30, NewestKubernetes: 35},
	{Minor: 13, Tag: "v1.13.9+thole", OldestKubernetes: 31, NewestKubernetes: 36},
	{Minor: 14, Tag: "v1.14.1+thole", OldestKubernetes: 32, NewestKubernetes: 37},
}

// OldestTalos returns the oldest version, from the given minor on, whose range reaches a minor
// version of Kubernetes. If none does, it returns the newest.
func OldestTalos(from int, kubernetes uint) Talos {
	for _, talos := range TalosVersions {
		if talos.Minor >= from && talos.NewestKubernetes >= kubernetes {
			return talos
		}
	}
	return TalosVersions[len(TalosVersions)-1]
}

// Kubernetes is a release of Kubernetes that the Makefile makes a bundle of.
type Kubernetes struct {
	Version, EtcdImage, CoreDNSImage string
	// Tested is set once a cluster has run on these three.
	Tested bool
}

// etcd37Image has the name under which Talos 1.14.1 pulls it.
const etcd37Image = "registry.k8s.io/etcd:3.7.1"

// KubernetesVersions has one release of each minor version, in ascending order. The newest
// that is tested is the default.
var KubernetesVersions = []Kubernetes{
	{Version: "1.33.4", EtcdImage: EtcdImage, CoreDNSImage: CoreDNSImage, Tested: true},
	{Version: KubernetesVersion, EtcdImage: EtcdImage, CoreDNSImage: CoreDNSImage, Tested: true},
	{Version: "1.35.12", EtcdImage: EtcdImage, CoreDNSImage: CoreDNSImage, Tested: true},
	{Version: "1.36.8", EtcdImage: EtcdImage, CoreDNSImage: CoreDNSImage, Tested: true},
	{Version: "1.37.3", EtcdImage: etcd37Image, CoreDNSImage: CoreDNSImage, Tested: true},
}

// The oldest minor versions of Kubernetes 1 and etcd 3 whose flags Thole knows.
const (
	OldestKubernetes = 30
	OldestEtcd       = 5
)

// KubernetesProfile is what Thole renders differently for some minor versions of Kubernetes.
type KubernetesProfile struct {
	// ProxyMode is kube-proxy's mode, where the config has none.
	ProxyMode string
	// FailCgroupV1 is set if the kubelet has that setting. From 1.35 it is on by default.
	FailCgroupV1 bool
	// SchedulerLivez is set if the scheduler serves /livez and /readyz besides /healthz.
	SchedulerLivez bool
	// AuthorizationAPI and AuthenticationAPI are the API versions of those files of the API server.
	AuthorizationAPI, AuthenticationAPI string
	// CloudProviderFlag is set if the API server and the controller manager get --cloud-provider.
	CloudProviderFlag bool
}

// KubernetesProfileOf returns the profile of a version.
func KubernetesProfileOf(v *semver.Version) KubernetesProfile {
	minor := v.Minor()
	return KubernetesProfile{
		ProxyMode:         choose(minor >= 31, "nftables", "iptables"),
		FailCgroupV1:      minor >= 31,
		SchedulerLivez:    minor >= 31,
		AuthorizationAPI:  "apiserver.config.k8s.io/" + choose(minor >= 32, "v1", "v1beta1"),
		AuthenticationAPI: "apiserver.config.k8s.io/" + choose(minor >= 34, "v1", "v1beta1"),
		CloudProviderFlag: minor < 33,
	}
}

func choose(newer bool, then, otherwise string) string {
	if newer {
		return then
	}
	return otherwise
}

// EtcdHTTPPort is where Talos 1.14, which brought etcd 3.7, serves etcd's metrics and health.
const EtcdHTTPPort = 2383

// EtcdProfile is what Thole renders differently for some minor versions of etcd.
type EtcdProfile struct {
	// FeatureGates is set if feature gates and stable flags have replaced the --experimental ones.
	FeatureGates bool
	// HTTPPort is set if monitoring that is made for Talos expects EtcdHTTPPort.
	HTTPPort bool
}

// EtcdProfileOf returns the profile of a version.
func EtcdProfileOf(v *semver.Version) EtcdProfile {
	return EtcdProfile{FeatureGates: v.AtLeast(semver.MajorMinor(3, 6)), HTTPPort: v.AtLeast(semver.MajorMinor(3, 7))}
}

// Defaults are what a node runs where its config names no image. They are stored on nodes.
type Defaults struct {
	// Kubernetes is a version without its leading "v".
	Kubernetes   string `json:"kubernetes"`
	EtcdImage    string `json:"etcdImage"`
	CoreDNSImage string `json:"coreDNSImage"`
}

// FirstDefaults are those of the releases of Thole that stored none. They must never change.
var FirstDefaults = Defaults{Kubernetes: "1.34.3", EtcdImage: "registry.k8s.io/etcd:v3.6.17", CoreDNSImage: "registry.k8s.io/coredns/coredns:v1.14.7"}

// DefaultKubernetes returns the newest version that is tested.
func DefaultKubernetes() string {
	tested := TestedKubernetes()
	return tested[len(tested)-1].Version
}

// TestedKubernetes returns the releases that are tested, in ascending order.
func TestedKubernetes() []Kubernetes {
	return slices.DeleteFunc(slices.Clone(KubernetesVersions), func(k Kubernetes) bool { return !k.Tested })
}

// Complete fills the fields that are empty: with the default Kubernetes, and with the etcd and
// CoreDNS of the nearest minor version of Kubernetes.
func (d Defaults) Complete() Defaults {
	d.Kubernetes = cmp.Or(d.Kubernetes, DefaultKubernetes())
	nearest := KubernetesVersions[0]
	if wanted, err := semver.ParseGeneric(d.Kubernetes); err == nil {
		for _, known := range KubernetesVersions {
			if semver.MustParseGeneric(known.Version).Minor() <= wanted.Minor() {
				nearest = known
			}
		}
	}
	d.EtcdImage, d.CoreDNSImage = cmp.Or(d.EtcdImage, nearest.EtcdImage), cmp.Or(d.CoreDNSImage, nearest.CoreDNSImage)
	return d
}

// The programs whose version does not follow that of Kubernetes.
const (
	Etcd    = "etcd"
	CoreDNS = "coredns"
)

// Image returns the image of Etcd, CoreDNS or a component of Kubernetes.
func (d Defaults) Image(program string) string {
	switch program {
	case Etcd:
		return d.EtcdImage
	case CoreDNS:
		return d.CoreDNSImage
	default:
		return KubernetesImage(program, d.Kubernetes)
	}
}
