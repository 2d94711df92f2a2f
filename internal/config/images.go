package config

import (
	"cmp"
	"slices"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/release"
)

// ProgramImage is the image of one of the programs that make up a cluster.
type ProgramImage struct {
	Field, Program, Image string
	// Named is false for an image that comes from the config's Defaults.
	Named bool
}

// IsKubernetes reports whether the program is a component of Kubernetes.
func (p ProgramImage) IsKubernetes() bool {
	return p.Program != release.Etcd && p.Program != release.CoreDNS
}

// imageField is a field of a Model that holds an image.
type imageField struct {
	path, program string
	image         *string
	disabled      bool
}

// imageFields has the API server first, as its version is the cluster's.
func (m *Model) imageFields() []imageField {
	kubelet := imageField{"machine.kubelet.image", "kubelet", &m.Kubelet.Image, false}
	cp := m.ControlPlane
	if cp == nil {
		return []imageField{kubelet}
	}
	return []imageField{
		{"cluster.apiServer.image", "kube-apiserver", &cp.APIServer.Image, false},
		{"cluster.controllerManager.image", "kube-controller-manager", &cp.ControllerManager.Image, cp.ControllerManager.Disabled},
		{"cluster.scheduler.image", "kube-scheduler", &cp.Scheduler.Image, cp.Scheduler.Disabled},
		{"cluster.proxy.image", "kube-proxy", &cp.Proxy.Image, cp.Proxy.Disabled},
		kubelet,
		{"cluster.etcd.image", release.Etcd, &cp.Etcd.Image, false},
		{"cluster.coreDNS.image", release.CoreDNS, &cp.CoreDNS.Image, cp.CoreDNS.Disabled},
	}
}

// defaultImages is how the images that a config does not name were filled in.
type defaultImages struct {
	release.Defaults
	programs []string
}

// fillImages completes a Model that has just been read, and so has only the named images.
func (c *Config) fillImages() {
	for _, field := range c.Model.imageFields() {
		if *field.image == "" {
			c.defaults.programs = append(c.defaults.programs, field.program)
		}
	}
	c.ChooseDefaults(release.Defaults{})
}

// Images returns the images of the programs that the config does not disable.
func (c *Config) Images() []ProgramImage {
	var images []ProgramImage
	for _, field := range c.Model.imageFields() {
		if !field.disabled {
			images = append(images, ProgramImage{Field: field.path, Program: field.program, Image: *field.image, Named: !slices.Contains(c.defaults.programs, field.program)})
		}
	}
	return images
}

// NamedKubernetes returns the version of the first image of Kubernetes that the config names
// with one, or "".
func (c *Config) NamedKubernetes() string {
	for _, image := range c.Images() {
		if tagged := ImageVersion(image.Image); image.Named && image.IsKubernetes() && tagged != nil {
			return tagged.String()
		}
	}
	return ""
}

// Defaults returns what the Model has where the config names no image.
func (c *Config) Defaults() release.Defaults { return c.defaults.Defaults }

// ChooseDefaults sets the defaults for a node that has none to keep. A version of Kubernetes
// that the config names comes first, then what is offered, then Thole's own choice.
func (c *Config) ChooseDefaults(offered release.Defaults) {
	offered.Kubernetes = cmp.Or(c.NamedKubernetes(), offered.Kubernetes)
	c.KeepDefaults(offered.Complete())
}

// KeepDefaults sets the defaults to those that a node has been running with. The zero value
// stands for a node that was set up before Thole stored them.
func (c *Config) KeepDefaults(kept release.Defaults) {
	c.defaults.Defaults = cmp.Or(kept, release.FirstDefaults)
	for _, field := range c.Model.imageFields() {
		if slices.Contains(c.defaults.programs, field.program) {
			*field.image = c.defaults.Image(field.program)
		}
	}
}

// ImageTag returns an image's tag, or "".
func ImageTag(image string) string {
	if parsed, err := reference.Parse(image); err == nil {
		if tagged, ok := parsed.(reference.Tagged); ok {
			return tagged.Tag()
		}
	}
	return ""
}

// ImageVersion returns the version in an image's tag, or nil.
func ImageVersion(image string) *version.Version {
	parsed, _ := version.ParseGeneric(ImageTag(image)) // A tag need not be a version.
	return parsed
}
