package capi

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

// manifests has the generated CRDs, and the manager without its image.
//
//go:embed manifests
var manifests embed.FS

// Components returns the provider's CRDs, rights and Deployment, as YAML.
func Components(image string) ([]byte, error) {
	names, err := fs.Glob(manifests, "manifests/*.yaml")
	if err != nil {
		return nil, err
	}
	var objects []runtime.Object
	for _, name := range names {
		text, _ := manifests.ReadFile(name) // Glob has just found it.
		for decoder := kubeyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
			var object unstructured.Unstructured
			if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("read %s: %w", name, err)
			}
			completed, err := complete(&object, image)
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", name, err)
			}
			objects = append(objects, completed)
		}
	}
	return documents(objects...)
}

// complete adds the labels that Cluster API and clusterctl look for, and the image.
func complete(object *unstructured.Unstructured, image string) (runtime.Object, error) {
	added := labels.Set{clusterv1.ProviderNameLabel: "infrastructure-thole"}
	if object.GetKind() == "CustomResourceDefinition" {
		added[clusterv1.GroupVersion.String()] = v1alpha1.GroupVersion.Version
		// "clusterctl init" adds this one. Without it, "clusterctl move" would leave the hosts behind.
		added["clusterctl.cluster.x-k8s.io"] = ""
	}
	object.SetLabels(labels.Merge(object.GetLabels(), added))
	if object.GetKind() != "Deployment" {
		return object, nil
	}
	var deployment appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &deployment, true); err != nil {
		return nil, err
	}
	deployment.Spec.Template.Spec.Containers[0].Image = image
	return &deployment, nil
}

func documents(objects ...runtime.Object) ([]byte, error) {
	var texts [][]byte
	for _, object := range objects {
		text, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return bytes.Join(texts, []byte("---\n")), nil
}
