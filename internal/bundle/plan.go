package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/config"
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
	name   string        // the image's name in the bundle
	source string        // its name in a registry, if different
	config *config.Model // whose registry settings are used to pull it; may be nil

	program string // in the folder of binaries; empty for an image that can only be pulled
	path    string // of the program in the image
	version string // that the program must report; empty if the tag implies none
	query   string // the argument that makes it report that, if not --version
	user    string // empty for root
	nft     bool   // the program runs nft
	roots   bool   // the program may dial public TLS servers
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?`)

// defaultComponents lists the images of a cluster whose config names none, and the
// toolbox (a busybox image).
func defaultComponents(kubernetesVersion string) ([]component, error) {
	version := strings.TrimPrefix(kubernetesVersion, "v")
	if version == "" || versionPattern.FindString(version) != version {
		return nil, fmt.Errorf("parse Kubernetes version %q: want one such as %s", kubernetesVersion, release.DefaultKubernetes())
	}
	kubernetes := func(c component) component {
		c.name, c.path, c.version = release.KubernetesImage(c.program, version), binDir+"/"+c.program, version
		return c
	}
	others := release.Defaults{Kubernetes: version}.Complete()
	return []component{
		kubernetes(component{program: "kube-apiserver", roots: true}),
		kubernetes(component{program: "kube-controller-manager", roots: true}),
		kubernetes(component{program: "kube-scheduler"}),
		kubernetes(component{program: "kube-proxy", nft: true}),
		kubernetes(component{program: "kubelet"}),
		{name: others.EtcdImage, program: release.Etcd, path: binDir + "/etcd", version: config.ImageVersion(others.EtcdImage).String()},
		{name: others.CoreDNSImage, program: release.CoreDNS, path: "/coredns", version: config.ImageVersion(others.CoreDNSImage).String(), roots: true},
		{name: release.PauseImage, program: "pause", path: "/pause", user: "65535:65535"},
		{name: release.ToolboxImage, source: toolboxSource, program: busybox, path: "/bin/" + busybox},
	}, nil
}

// addonComponent returns the component of an add-on's image.
func addonComponent(image addon.Image) component {
	c := component{name: image.Name(), program: image.Program, path: image.Path, query: image.VersionArg, roots: true}
	if c.query != "" {
		c.version = versionPattern.FindString(image.Tag)
	}
	return c
}

// plan lists a bundle's images, each once: those of the configs or else the default
// ones, then those of the add-ons, then the extra ones.
func plan(opts Options) (components []component, err error) {
	var settings *config.Model
	if len(opts.Needs) > 0 {
		settings = opts.Needs[0].Config
	} else if components, err = defaultComponents(cmp.Or(opts.KubernetesVersion, release.DefaultKubernetes())); err != nil {
		return nil, err
	}

	add := func(text string, settings *config.Model, find func(string) (component, error)) {
		c, problem := find(text)
		if err = errors.Join(err, problem); problem == nil && !slices.ContainsFunc(components, func(other component) bool { return other.name == c.name }) {
			c.config = settings
			components = append(components, c)
		}
	}
	for _, needs := range opts.Needs {
		for _, image := range needs.Images {
			add(image.Name, needs.Config, findComponent)
		}
	}
	for _, known := range addon.All {
		// An add-on's program may start pods of its other images, which no workload of the config names.
		inConfig := slices.ContainsFunc(components, func(c component) bool { return c.name == known.Images[0].Name() })
		for _, image := range known.Images {
			if inConfig || opts.Addons.Find(known.Name) != nil {
				add(image.Name(), settings, findComponent)
			}
		}
	}
	for _, text := range opts.Extra {
		add(text, settings, pullOnlyComponent)
	}
	return components, err
}

// pullOnlyComponent returns the component for an image that cannot be assembled from a binary.
func pullOnlyComponent(text string) (component, error) {
	// The name is normalized as containerd does it, because containerd looks images up by
	// that form.
	ref, err := reference.ParseDockerRef(text)
	if err != nil {
		return component{}, fmt.Errorf("parse image name %q: %w", text, err)
	}
	return component{name: ref.String()}, nil
}

// findComponent returns the component with the given image name, of an add-on or of any
// version of Kubernetes, or else one that can only be pulled.
func findComponent(text string) (component, error) {
	wanted, err := pullOnlyComponent(text)
	for _, known := range addon.All {
		if i := slices.IndexFunc(known.Images, func(image addon.Image) bool { return image.Name() == wanted.name }); i >= 0 {
			return addonComponent(known.Images[i]), nil
		}
	}
	versions := []string{config.ImageTag(text)}
	for _, kubernetes := range release.KubernetesVersions {
		versions = append(versions, kubernetes.Version)
	}
	for _, version := range versions {
		known, _ := defaultComponents(version) // A tag need not be a version.
		if i := slices.IndexFunc(known, func(c component) bool { return c.name == wanted.name }); i >= 0 {
			return known[i], nil
		}
	}
	return wanted, err
}
