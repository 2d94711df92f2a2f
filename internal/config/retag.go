package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v4"
)

// WithKubernetes returns the text with each of Kubernetes's images at a version, in the
// repository that it has. A text that already names them so is returned as it is.
func (c *Config) WithKubernetes(version string) ([]byte, error) {
	text := c.Text
	for _, image := range c.Images() {
		// A node has its own default for an image that the config does not name.
		if !image.IsKubernetes() || image.Named && ImageTag(image.Image) == "v"+version {
			continue
		}
		named, err := reference.ParseNormalizedNamed(image.Image)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", image.Field, err)
		}
		if text, err = Patch(text, c.patchThatSets(image.Field, named.Name()+":v"+version)); err != nil {
			return nil, err
		}
	}
	return text, nil
}

// With returns the text with one field set. The field is named as in the old form, and set in the config's own.
func (c *Config) With(field, value string) ([]byte, error) {
	return Patch(c.Text, c.patchThatSets(field, value))
}

func (c *Config) patchThatSets(field, value string) []byte {
	patch, names := Object{}, strings.Split(field, ".")
	if found, ok := c.origin(field); ok {
		patch, names = Object{"apiVersion": "v1alpha1", "kind": found.kind}, strings.Split(found.path, ".")[1:]
	}
	var nested any = value
	for _, name := range slices.Backward(names[1:]) {
		nested = Object{name: nested}
	}
	patch[names[0]] = nested
	text, _ := yaml.Marshal(patch) // Texts and mappings always encode.
	return text
}
