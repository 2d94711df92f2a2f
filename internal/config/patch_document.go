package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"go.yaml.in/yaml/v4"
)

// yamlDocument lets machinery's patcher handle a document that machinery has no type for,
// or only an outdated one. It patches the YAML itself, by the same rules: mappings are
// merged, lists are appended to, and "$patch: delete" removes.
type yamlDocument struct {
	kind, name string
	root       *yaml.Node
}

// replacedWhole are the fields that a patch replaces, though they are mappings or lists.
var replacedWhole = []string{
	"BGPInstanceConfig.advertise", "BGPInstanceConfig.importRoutes", "BGPInstanceConfig.neighbors", "CRIBaseRuntimeSpecConfig.overrides",
	"KubeAuditPolicyConfig.configuration", "KubeAuthenticationConfig.configuration", "KubeCredentialProviderConfig.configuration",
	"KubeNetworkConfig.podSubnets", "KubeNetworkConfig.serviceSubnets", "KubeStaticPodConfig.pod",
}

func (d *yamlDocument) Kind() string     { return d.kind }
func (d *yamlDocument) Name() string     { return d.name }
func (*yamlDocument) APIVersion() string { return "v1alpha1" }

func (d *yamlDocument) Clone() accessors.Document {
	return &yamlDocument{kind: d.kind, name: d.name, root: Expand(d.root)}
}

// MarshalYAML fails for a patch's document that was added to the config with its deletions,
// because the config has no such document.
func (d *yamlDocument) MarshalYAML() (any, error) {
	if hasDeletion(d.root) {
		return nil, fmt.Errorf("delete from %s: %w", d.kind, configloader.ErrLookupFailed)
	}
	return d.root, nil
}

// Merge is how machinery applies the same document of a patch.
func (d *yamlDocument) Merge(other any) error {
	patch, ok := other.(yamlDocument)
	if !ok {
		return errors.New("the patch has a document of another kind")
	}
	return mergeMapping(d.kind, d.root, Expand(patch.root))
}

// documentDeletion is a patch's document with "$patch: delete" at its top.
type documentDeletion struct{ yamlDocument }

func (*documentDeletion) DocIdx() int                      { return 0 }
func (*documentDeletion) ApplyTo(accessors.Document) error { return configloader.ErrZeroedDocument }

func isDeletion(node *yaml.Node) bool { return scalarAt(node, "$patch") == "delete" }

func hasDeletion(node *yaml.Node) bool {
	return isDeletion(node) || slices.ContainsFunc(node.Content, hasDeletion)
}

func mergeMapping(path string, mapping, patch *yaml.Node) error {
	for entry := range slices.Chunk(patch.Content, 2) {
		key, value := entry[0], entry[1]
		field, old := path+"."+key.Value, valueAt(mapping, key.Value)
		// The values of one flag are replaced too.
		whole := slices.Contains(replacedWhole, field) && !hasDeletion(value) || strings.HasSuffix(path, "Config.extraArgs")
		var err error
		switch {
		case old == nil && hasDeletion(value):
			err = fmt.Errorf("delete from %s: %w", field, configloader.ErrLookupFailed)
		case old == nil:
			mapping.Content = append(mapping.Content, key, value)
		case isDeletion(value):
			at := slices.Index(mapping.Content, old)
			mapping.Content = slices.Delete(mapping.Content, at-1, at+1)
		case isNull(value):
		case whole || old.Kind != value.Kind || old.Kind == yaml.ScalarNode:
			*old = *value
		case old.Kind == yaml.MappingNode:
			err = mergeMapping(field, old, value)
		default:
			err = mergeList(field, old, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mergeList appends a patch's items, and removes those that it names by one of their fields.
func mergeList(path string, list, patch *yaml.Node) error {
	for _, item := range patch.Content {
		if !isDeletion(item) {
			list.Content = append(list.Content, item)
			continue
		}
		at := slices.IndexFunc(list.Content, func(old *yaml.Node) bool {
			for entry := range slices.Chunk(item.Content, 2) {
				if entry[0].Value != "$patch" {
					return scalarAt(old, entry[0].Value) == entry[1].Value
				}
			}
			return false
		})
		if at < 0 {
			return fmt.Errorf("delete from %s: %w", path, configloader.ErrLookupFailed)
		}
		list.Content = slices.Delete(list.Content, at, at+1)
	}
	return nil
}
