package config

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Every field that Thole does not apply gets a finding. Two rules keep those findings from
// burying the ones that matter: what "talosctl gen config" writes by itself shares one
// line, and a change to a config does not repeat what was said about the previous one.

// generatedValues matches what "talosctl gen config" writes, with no flags, in the fields
// that are left to the host.
var generatedValues = map[string]*regexp.Regexp{
	"machine.install.disk":                          regexp.MustCompile(`^/dev/sda$`),
	"machine.install.image":                         regexp.MustCompile(`^ghcr\.io/siderolabs/installer:[\w.-]+$`),
	"machine.install.wipe":                          regexp.MustCompile(`^false$`),
	"machine.install.grubUseUKICmdline":             regexp.MustCompile(`^true$`),
	"machine.features.diskQuotaSupport":             regexp.MustCompile(`^true$`),
	"machine.features.hostDNS.enabled":              regexp.MustCompile(`^true$`),
	"machine.features.hostDNS.forwardKubeDNSToHost": regexp.MustCompile(`^true$`),

	"UnattendedInstallConfig.installer.image":                 regexp.MustCompile(`^(ghcr\.io/siderolabs/installer|factory\.talos\.dev/metal-installer/[0-9a-f]{64}):[\w.-]+$`),
	"UnattendedInstallConfig.provisioning.diskSelector.match": regexp.MustCompile(`^disk\.dev_path == "/dev/sda"$`),
	"UnattendedInstallConfig.provisioning.wipe":               regexp.MustCompile(`^false$`),
	"ResolverConfig.hostDNS.enabled":                          regexp.MustCompile(`^true$`),
	"ResolverConfig.hostDNS.forwardKubeDNSToHost":             regexp.MustCompile(`^true$`),
	"VolumeConfig.name":                                       regexp.MustCompile(`^EPHEMERAL$`),
	"VolumeConfig.mount.secure":                               regexp.MustCompile(`^true$`),
	"FilesystemTrimConfig.interval":                           regexp.MustCompile(`^168h0m0s$`),
	"SecurityProfileConfig.workloadIsolation":                 regexp.MustCompile(`^true$`),
}

// unappliedFinding returns the finding for a field that is set and that Thole does not apply.
func unappliedFinding(path string, line int, value *yaml.Node) (Finding, bool) {
	treatment := treatmentOf(path)
	finding, ok := treatment.finding()
	if !ok || !isSet(value) {
		return Finding{}, false
	}
	finding.Field, finding.Line = path, line
	// A security control that is not in force is worth repeating.
	if treatment.class != leftToHost && treatment.class != noEffect {
		return finding, true
	}

	scalars := map[string]string{}
	collectScalars(path, value, scalars)
	// A document's header is no value.
	delete(scalars, path+".apiVersion")
	delete(scalars, path+".kind")
	finding.generated = len(scalars) > 0
	digest := sha256.New()
	fmt.Fprintln(digest, listIndex.ReplaceAllString(path, ""))
	for _, name := range slices.Sorted(maps.Keys(scalars)) {
		fmt.Fprintf(digest, "%q=%q\n", name, scalars[name])
		if pattern := generatedValues[name]; pattern == nil || !pattern.MatchString(scalars[name]) {
			finding.generated = false
		}
	}
	finding.valueDigest = string(digest.Sum(nil))
	return finding, true
}

// collectScalars adds each value at or below a node, by its path.
func collectScalars(path string, node *yaml.Node, scalars map[string]string) {
	switch node = resolve(node); {
	case node.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			collectScalars(path+"."+resolve(pair[0]).Value, pair[1], scalars)
		}
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			collectScalars(fmt.Sprintf("%s[%d]", path, i), item, scalars)
		}
	case !isNull(node):
		scalars[path] = node.Value
	}
}

// SplitGenerated takes out the findings about values that "talosctl gen config" wrote
// by itself, and returns one sentence in their place, which is empty if there are none.
func (f Findings) SplitGenerated() (rest Findings, note string) {
	var fields []string
	for _, finding := range f {
		if finding.generated {
			fields = append(fields, finding.Field)
		} else {
			rest = append(rest, finding)
		}
	}
	if len(fields) > 0 {
		note = "these defaults of 'talosctl gen config' are left to the host: " + strings.Join(fields, ", ")
	}
	return rest, note
}

// WithoutRepeats is for the findings of a config that replaces previous. It drops the
// warnings about fields that are not applied and that previous had with the same value.
func (f Findings) WithoutRepeats(previous *Config) Findings {
	return slices.DeleteFunc(slices.Clone(f), func(finding Finding) bool { return previous.layout.unapplied[finding.valueDigest] })
}
