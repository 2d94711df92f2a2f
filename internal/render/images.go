package render

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/config"
)

// Image is a container image that a node or its cluster runs.
type Image struct {
	Name string
	// AlwaysPulled means that the kubelet asks a registry even if it has the image.
	AlwaysPulled bool
}

// podSpecPaths are the paths to a pod spec in Kubernetes's workloads, and in custom
// resources of the same shape.
var podSpecPaths = [][]string{{"spec"}, {"template", "spec"}, {"spec", "template", "spec"}, {"spec", "jobTemplate", "spec", "template", "spec"}}

// Images returns the images that a plan names, some more than once. Those of its
// Downloads are not among them.
func (p *Plan) Images() []Image {
	images := []Image{{Name: p.Services[KubeletService].Image}}
	if etcd, runs := p.Services[EtcdService]; runs {
		images = append(images, Image{Name: etcd.Image})
	}
	files := map[string]string{}
	for _, file := range p.Services[ContainerdService].Files.Files {
		files[file.Path] = string(file.Content)
	}
	images = append(images, Image{Name: SandboxImage(files)})
	for _, component := range p.Components {
		images = append(images, podImages(component.Pod.Spec)...)
	}
	for _, pod := range p.MachinePods {
		images = append(images, objectImages(pod.Pod)...)
	}
	for _, manifest := range p.Manifests {
		images = append(images, manifest.Images()...)
	}
	return slices.DeleteFunc(images, func(image Image) bool { return image.Name == "" })
}

// Images returns the images of a manifest's pods.
func (m Manifest) Images() []Image {
	var images []Image
	for _, object := range m.Objects {
		images = append(images, objectImages(object)...)
	}
	return images
}

// SandboxImage returns the image of each pod's pause container. It reads
// containerd's files, by path, as a drop-in may have changed it.
func SandboxImage(files map[string]string) string {
	var settings table
	_ = toml.Unmarshal([]byte(files[containerdConfigFile]), &settings) // It has just come from TOML.
	name, _, _ := unstructured.NestedString(settings, "plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox")
	return name
}

func objectImages(object config.Object) []Image {
	var images []Image
	for _, path := range podSpecPaths {
		value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
		text, _ := json.Marshal(value)
		// A value that is not a pod spec yields no containers, so errors do not matter.
		var spec corev1.PodSpec
		_ = json.Unmarshal(text, &spec)
		images = append(images, podImages(spec)...)
	}
	return images
}

func podImages(spec corev1.PodSpec) []Image {
	var images []Image
	add := func(name string, policy corev1.PullPolicy) {
		if name != "" {
			images = append(images, Image{Name: name, AlwaysPulled: policy == corev1.PullAlways || policy == "" && meansLatest(name)})
		}
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		add(container.Image, container.ImagePullPolicy)
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			add(volume.Image.Reference, volume.Image.PullPolicy)
		}
	}
	return images
}

func meansLatest(image string) bool {
	tag := config.ImageTag(image)
	return tag == "latest" || tag == "" && !strings.Contains(image, "@")
}
