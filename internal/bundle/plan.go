package bundle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/tholepin/thole/internal/release"
)

// toolboxSource is what a pulled bundle stores under the toolbox's name. The
// musl variant is the official image whose busybox is static.
const toolboxSource = "docker.io/library/busybox:1.37.0-musl"

const (
	binDir  = "/usr/local/bin"
	busybox = "busybox"
)

// component is one image of a bundle, and the two ways to obtain it.
type component struct {
	name   string // in the bundle
	source string // in a registry, if that is not name

	program string // in the folder of binaries; empty for an image that can only be pulled
	path    string // of the program in the image
	version string // that the program must report; empty if its tag promises none
	user    string // empty for root
	nft     bool   // the program runs nft
	roots   bool   // the program may dial public TLS servers
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?`)

// plan lists a bundle's images, each once: those of a cluster, then the extra ones.
func plan(kubernetesVersion string, extra []string) ([]component, error) {
	version := strings.TrimPrefix(kubernetesVersion, "v")
	if version == "" || versionPattern.FindString(version) != version {
		return nil, fmt.Errorf("parse Kubernetes version %q: want one such as %s", kubernetesVersion, release.KubernetesVersion)
	}
	kubernetes := func(c component) component {
		c.name, c.path, c.version = release.KubernetesImage(c.program, version), binDir+"/"+c.program, version
		return c
	}
	components := []component{
		kubernetes(component{program: "kube-apiserver", roots: true}),
		kubernetes(component{program: "kube-controller-manager", roots: true}),
		kubernetes(component{program: "kube-scheduler"}),
		kubernetes(component{program: "kube-proxy", nft: true}),
		kubernetes(component{program: "kubelet"}),
		{name: release.EtcdImage, program: "etcd", path: binDir + "/etcd", version: release.EtcdVersion},
		{name: release.CoreDNSImage, program: "coredns", path: "/coredns", version: release.CoreDNSVersion, roots: true},
		{name: release.PauseImage, program: "pause", path: "/pause", user: "65535:65535"},
		{name: release.ToolboxImage, source: toolboxSource, program: busybox, path: "/bin/" + busybox},
	}
	for _, text := range extra {
		// The same normal form as containerd's, which looks images up by it.
		ref, err := reference.ParseDockerRef(text)
		if err != nil {
			return nil, fmt.Errorf("parse image name %q: %w", text, err)
		}
		if !slices.ContainsFunc(components, func(c component) bool { return c.name == ref.String() }) {
			components = append(components, component{name: ref.String()})
		}
	}
	return components, nil
}
