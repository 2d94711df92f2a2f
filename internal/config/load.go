package config

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	talos "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest machine config, in bytes.
const MaxSize = 3 << 20

// Config is a machine config that has been read.
type Config struct {
	Model *Model
	// Provider gives Talos clients the Text. Its documents are in the form of Talos 1.13.
	Provider talos.Provider
	// Text is the config as it was given, in UTF-8 with Unix line ends.
	Text []byte

	layout layout
	// added are the documents of Talos 1.14, and origins the old fields that they stand for.
	added    []placedDocument
	origins  origins
	defaults defaultImages
}

// Load reads a machine config. The Config is nil if the text could not be
// decoded; otherwise it is returned even with refusals, so that later checks
// can add theirs.
func Load(data []byte) (*Config, Findings) {
	var findings Findings
	text, err := Normalize(data)
	if err != nil {
		findings.Refuse("", "%v", err)
		return nil, findings
	}

	where, findings := inspect(text, false)
	if findings.Err() != nil {
		return nil, findings
	}
	cfg := &Config{Text: text, layout: where}
	decoded := cfg.read(&findings)
	findings = cfg.Locate(findings)
	if !decoded {
		return nil, findings
	}
	return cfg, findings
}

// read decodes and validates the text and fills in the Model. It turns a panic of
// machinery's into a refusal.
func (c *Config) read(findings *Findings) (decoded bool) {
	defer func() {
		if cause := recover(); cause != nil {
			if decoded = false; c.Provider != nil {
				c.explain(c.readPanics, findings)
			}
			if findings.Err() == nil {
				findings.Refuse("", "the config cannot be read: %s (%v)", panicMessage, cause)
			}
		}
	}()

	if !c.decode(findings) || !requireSections(c.Provider, findings) {
		return false
	}

	warnings, err := c.Provider.Validate(validationMode{})
	for _, warning := range warnings {
		findings.Warn(fieldIn(warning), "%s", warning)
	}
	if err != nil {
		c.explain(validationErrors, findings)
	}
	c.Model = c.readModel(c.Provider, findings)
	c.fillImages()
	return true
}

// decode sets the Provider, and reports whether it could.
func (c *Config) decode(findings *Findings) bool {
	all, err := c.layout.decode()
	if err != nil {
		findings.Refuse("", "%v", err)
		return false
	}
	if all.main == nil {
		findings.Refuse("", "there is no document with 'version: v1alpha1', 'machine' and 'cluster'; 'talosctl gen config' makes one")
		return false
	}
	if all.main.MachineConfig != nil {
		c.added, c.origins = all.added, translate(all, c.layout, findings)
	}
	provider, err := container.NewReadonly(c.Text, all.known...)
	if err != nil {
		findings.Add(c.explainLoad(err))
		return false
	}
	c.Provider = provider
	return true
}

func requireSections(provider talos.Provider, findings *Findings) bool {
	switch raw := provider.RawV1Alpha1(); {
	case raw == nil || raw.MachineConfig == nil:
		findings.Refuse("machine", "is required")
	case !slices.Contains([]string{"controlplane", "worker", "init", "join"}, raw.MachineConfig.MachineType):
		// Machinery would treat an unknown type as a worker, and refuse every control plane field.
		findings.Refuse("machine.type", "must be controlplane or worker")
	case raw.ClusterConfig == nil:
		findings.Refuse("cluster", "is required")
	case raw.ClusterConfig.ControlPlane == nil || raw.ClusterConfig.ControlPlane.Endpoint == nil || raw.ClusterConfig.ControlPlane.Endpoint.URL == nil:
		findings.Refuse("cluster.controlPlane.endpoint", "is required")
	default:
		return true
	}
	return false
}

// Locate gives each finding the line of its field, or of the nearest enclosing
// one that the text has, and sorts them by it. Where a document of Talos 1.14 stands
// for the field, the finding then names that.
func (c *Config) Locate(findings Findings) Findings {
	findings = slices.Clone(findings)
	for i, finding := range findings {
		finding = c.rename(finding)
		finding.Line = cmp.Or(finding.Line, c.layout.lines.lineOf(finding.Field))
		findings[i] = c.layout.spaces.annotate(finding)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Line - b.Line })
	return findings
}

// CheckSize refuses a config that is over the limits on YAML together with its inline
// manifests. It decodes none of them, so it is quick however far they would expand.
func (c *Config) CheckSize() Findings {
	var findings Findings
	size := c.layout.size
	for _, manifest := range orZero(c.Model.ControlPlane).Manifests {
		// A manifest that is not YAML is refused when it is rendered.
		if _, _ = size.parse([]byte(manifest.InlineManifest)); size.exceeded() {
			findings.Refuse(manifest.Field, "with their aliases expanded, the config and its inline manifests up to %q have more than %d values or %d MiB; "+
				"give big manifests by URL, in cluster.extraManifests", manifest.Name, maxNodes, maxExpanded>>20)
			break
		}
	}
	return findings
}

// Normalize converts YAML, however an editor or a shell saved it, to the one form that
// the rest of the code sees: UTF-8, no byte-order mark, Unix line ends.
func Normalize(data []byte) ([]byte, error) {
	if len(data) > 2*MaxSize {
		return nil, errTooLarge
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("decode the text: %w", err)
	}
	if len(text) > MaxSize {
		return nil, errTooLarge
	}

	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	// Concatenated files keep a byte-order mark at the start of each part.
	text = bytes.ReplaceAll(text, append([]byte("\n"), byteOrderMark...), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d has a zero byte, as UTF-16 without a byte-order mark does; save the file as UTF-8", number)
		}
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", number)
		}
	}
	return text, nil
}

var (
	byteOrderMark = []byte("\xef\xbb\xbf")
	errTooLarge   = fmt.Errorf("the config is larger than %d MiB; give big manifests by URL, in cluster.extraManifests", MaxSize>>20)
)
