package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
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
	name   string        // in the bundle
	source string        // in a registry, if that is not name
	config *config.Model // by whose registry settings it is pulled, if any

	program string // in the folder of binaries; empty for an image that can only be pulled
	path    string // of the program in the image
	version string // that the program must report; empty if its tag promises none
	user    string // empty for root
	nft     bool   // the program runs nft
	roots   bool   // the program may dial public TLS servers
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?`)

// usual lists the images of a cluster whose config names none, and the toolbox.
func usual(kubernetesVersion string) ([]component, error) {
	version := strings.TrimPrefix(kubernetesVersion, "v")
	if version == "" || versionPattern.FindString(version) != version {
		return nil, fmt.Errorf("parse Kubernetes version %q: want one such as %s", kubernetesVersion, release.KubernetesVersion)
	}
	kubernetes := func(c component) component {
		c.name, c.path, c.version = release.KubernetesImage(c.program, version), binDir+"/"+c.program, version
		return c
	}
	return []component{
		kubernetes(component{program: "kube-apiserver", roots: true}),
		kubernetes(component{program: "kube-controller-manager", roots: true}),
		kubernetes(component{program: "kube-scheduler"}),
		kubernetes(component{program: "kube-proxy", nft: true}),
		kubernetes(component{program: "kubelet"}),
		{name: release.EtcdImage, program: "etcd", path: binDir + "/etcd", version: release.EtcdVersion},
		{name: release.CoreDNSImage, program: "coredns", path: "/coredns", version: release.CoreDNSVersion, roots: true},
		{name: release.PauseImage, program: "pause", path: "/pause", user: "65535:65535"},
		{name: release.ToolboxImage, source: toolboxSource, program: busybox, path: "/bin/" + busybox},
	}, nil
}

// plan lists a bundle's images, each once: those of the configs or else the usual
// ones, then the extra ones.
func plan(opts Options) (components []component, err error) {
	var through *config.Model
	if len(opts.Needs) > 0 {
		through = opts.Needs[0].Config
	} else if components, err = usual(cmp.Or(opts.KubernetesVersion, release.KubernetesVersion)); err != nil {
		return nil, err
	}

	add := func(text string, through *config.Model, find func(string) (component, error)) {
		c, problem := find(text)
		if err = errors.Join(err, problem); problem == nil && !slices.ContainsFunc(components, func(other component) bool { return other.name == c.name }) {
			c.config = through
			components = append(components, c)
		}
	}
	for _, needs := range opts.Needs {
		for _, image := range needs.Images {
			add(image.Name, needs.Config, recognized)
		}
	}
	for _, text := range opts.Extra {
		add(text, through, named)
	}
	return components, err
}

// named returns an image that can only be pulled.
func named(text string) (component, error) {
	// The same normal form as containerd's, which looks images up by it.
	ref, err := reference.ParseDockerRef(text)
	if err != nil {
		return component{}, fmt.Errorf("parse image name %q: %w", text, err)
	}
	return component{name: ref.String()}, nil
}

// recognized is named, but knows the usual images of any version of Kubernetes.
func recognized(text string) (component, error) {
	wanted, err := named(text)
	for _, version := range []string{release.KubernetesVersion, render.ImageTag(text)} {
		known, _ := usual(version) // A tag need not be a version.
		if i := slices.IndexFunc(known, func(c component) bool { return c.name == wanted.name }); i >= 0 {
			return known[i], nil
		}
	}
	return wanted, err
}
