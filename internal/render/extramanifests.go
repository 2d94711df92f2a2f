package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	yamlnode "go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/config"
)

// MaxManifestSize is the largest manifest that is downloaded, in bytes.
const MaxManifestSize = 4 * config.MaxSize

// ExtraManifestsConfig returns the spec of the config's own manifests.
func (n Node) ExtraManifestsConfig() k8s.ExtraManifestsConfigSpec {
	var spec k8s.ExtraManifestsConfigSpec
	for _, given := range n.ControlPlane.Manifests {
		spec.ExtraManifests = append(spec.ExtraManifests, given.ExtraManifest)
	}
	return spec
}

// checkManifestURLs refuses malformed URLs and headers. Its findings quote no URL and
// no header's value, which may contain credentials.
func (n Node) checkManifestURLs(findings *config.Findings) {
	for _, given := range n.ControlPlane.Manifests {
		// Only an inline manifest has a name of its own.
		if given.Name != given.URL {
			continue
		}
		if parsed, err := url.Parse(given.URL); err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			findings.Refuse(given.Field, "must be an http:// or https:// URL; put other manifests in cluster.inlineManifests")
		}
		for _, name := range slices.Sorted(maps.Keys(given.ExtraHeaders)) {
			if !httpguts.ValidHeaderFieldName(name) {
				findings.Refuse(given.HeadersField, "a key is a header's bare name, with no colon or space")
			} else if !httpguts.ValidHeaderFieldValue(given.ExtraHeaders[name]) {
				findings.Refuse(given.HeadersField+"."+name, "a header cannot contain a line break or a control character")
			}
		}
	}
}

// ExtraManifestID returns the ID of one of the config's own manifests. Anyone may
// see it, so it leaves out a URL's credentials and query.
func ExtraManifestID(spec k8s.ExtraManifest) string {
	if spec.URL == "" {
		return spec.Priority + "-" + spec.Name
	}
	parsed, err := url.Parse(spec.URL)
	if err != nil {
		return spec.Priority + "-invalid-url"
	}
	return spec.Priority + "-" + (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path, RawPath: parsed.RawPath}).String()
}

// ExtraManifest renders one of the config's own manifests from its text.
func ExtraManifest(spec k8s.ExtraManifest, text []byte) (Manifest, error) {
	result := Manifest{ID: ExtraManifestID(spec)}
	// A download may be larger than a config. It then goes to the parser as it is.
	if len(text) <= config.MaxSize {
		var err error
		if text, err = config.Normalize(text); err != nil {
			return result, err
		}
	}
	documents, err := config.ParseYAML(text)
	if err != nil {
		return result, err
	}
	for _, document := range documents {
		objects, err := documentObjects(document)
		if err != nil {
			err = fmt.Errorf("the object on its line %d: %w", document.Line, err)
			if spaceErr := config.CheckSpaces(text); spaceErr != nil {
				err = fmt.Errorf("%w; its %w", err, spaceErr)
			}
			return result, err
		}
		result.Objects = append(result.Objects, objects...)
	}
	if len(result.Objects) == 0 {
		return result, errors.New("it has no object")
	}
	return result, nil
}

// documentObjects reads a document with Kubernetes's own YAML rules, which
// differ from those of the parser that found it.
func documentObjects(document *yamlnode.Node) ([]config.Object, error) {
	text, err := yamlnode.Marshal(document)
	if err != nil {
		return nil, err
	}
	// Errors of decoding can quote a Secret's values.
	if text, err = yaml.YAMLToJSON(text); err != nil {
		return nil, errors.New("it cannot be read as JSON; look for a key that is not text, or an alias from another document")
	}
	var value any
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(text, &value); err != nil {
		return nil, err
	}
	return unwrap(value)
}

// unwrap returns an object, or the items of a list.
func unwrap(value any) ([]config.Object, error) {
	object, ok := value.(config.Object)
	if !ok {
		return nil, errors.New("it is not a Kubernetes object")
	}
	var header metav1.PartialObjectMetadata
	text, _ := json.Marshal(object) // It has just come from JSON.
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(text, &header); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}

	if items, isList := object["items"]; isList && strings.HasSuffix(header.Kind, "List") {
		list, _ := items.([]any)
		var objects []config.Object
		for i, item := range list {
			inner, err := unwrap(item)
			if err != nil {
				return nil, fmt.Errorf("items[%d]: %w", i, err)
			}
			objects = append(objects, inner...)
		}
		return objects, nil
	}
	if header.APIVersion == "" || header.Kind == "" || header.Name == "" {
		return nil, errors.New("it needs apiVersion, kind and metadata.name")
	}
	return []config.Object{object}, nil
}
