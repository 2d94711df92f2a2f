package config

import (
	"fmt"
	"slices"
	"strings"
)

// Thole imports the machinery of Talos 1.13, and knows by itself what 1.14 has added.
// The module in test/machinery compares that knowledge with the machinery of 1.14.
const (
	// oldestTalos and newestTalos are the minor versions of Talos whose configs Thole reads.
	oldestTalos, newestTalos = 12, 14
	// machineryTalos is the minor version of the imported machinery.
	machineryTalos = 13
)

// ifNewer ends the refusal of a kind or field that Thole does not know.
var ifNewer = fmt.Sprintf("; if it is from a Talos newer than 1.%d, which Thole does not read yet, generate the config with --talos-version v1.%[1]d", newestTalos)

// OldestTalos returns the minor version of the oldest Talos whose talosctl can read the config.
func (c *Config) OldestTalos() int { return c.layout.oldestTalos() }

func (l layout) oldestTalos() int {
	oldest := oldestTalos
	for _, use := range l.recent {
		oldest = max(oldest, use.talos)
	}
	return oldest
}

// recentUse is the use of a field or document that the oldest Talos does not know.
type recentUse struct {
	field string
	line  int
	// what is the subject of a sentence about it.
	what string
	// talos is the minor version of Talos that has added it.
	talos int
}

// clientWarnings says which versions of talosctl cannot read the config. A config that a
// talosctl has generated in the newest form needs no such warning: its author has that client.
func (l layout) clientWarnings() Findings {
	oldest := l.oldestTalos()
	var findings Findings
	for _, use := range l.recent {
		if use.talos == oldest && l.document("KubeClusterConfig", "").line == 0 {
			findings.Add(Finding{Field: use.field, Line: use.line, Message: fmt.Sprintf(
				"%s is newer than Talos 1.%d: with talosctl 1.%[2]d, 'patch', 'edit', 'upgrade-k8s' and 'rotate-ca' will fail on this node", use.what, use.talos-1)})
		}
	}
	return findings
}

// addedIn returns the minor version of Talos that has added a field or a kind of document.
// For a field that is as old as its document it returns the oldest.
func addedIn(path string) int {
	kind, _, isField := strings.Cut(path, ".")
	switch {
	case slices.Contains(addedInTalos13, path):
		return 13
	case isField && isHostField(path) && machineryDocument(kind) != nil, !isField && changedInTalos14(kind) && machineryDocument(kind) == nil:
		return 14
	default:
		return oldestTalos
	}
}

// addedInTalos13 are the fields and documents that Talos 1.13 has added.
var addedInTalos13 = []string{
	"KubeSpanConfig", "EnvironmentConfig", "ImageVerificationConfig", "TCPProbeConfig", "VRFConfig", "RoutingRuleConfig",
	"BlackholeRouteConfig", "ExternalVolumeConfig", "cluster.network.cni.flannel.kubeNetworkPoliciesEnabled",
}

// hostFields lists, by kind of document, the fields that Talos 1.14 has added and that Thole
// leaves to the host. As Thole does not read them, it does not check what is inside them.
var hostFields = map[string]string{
	"BGPInstanceConfig":       "name advertise importRoutes installRoutes localASN maxPaths multipath neighbors routeSource routerID vrf",
	"ContainerConfig":         "name args dependsOn entrypoint environment image mounts network resources runAs security workingDir",
	"FilesystemScrubConfig":   "interval",
	"FilesystemTrimConfig":    "interval",
	"HTTPProbeConfig":         "name failureThreshold interval timeout url",
	"ImageCacheConfig":        "local",
	"LVMLogicalVolumeConfig":  "name mirrors provisioning stripes type",
	"LVMVolumeGroupConfig":    "name provisioning",
	"RAIDArrayConfig":         "name level metadata provisioning",
	"SecurityProfileConfig":   "workloadIsolation",
	"UdevRulesConfig":         "rules",
	"UnattendedInstallConfig": "installer provisioning reboot",
	"VethConfig":              "name addresses mtu multicast peer routes up",

	// Machinery knows these kinds, but not these fields.
	"DHCPv4Config":         "ignoreRoutes",
	"ExistingVolumeConfig": "scrub trim",
	"RawVolumeConfig":      "encryption.allowDiscards",
	"ResolverConfig":       "hostDNS nameservers.protocol nameservers.tlsServerName",
	"SwapVolumeConfig":     "encryption.allowDiscards",
	"TimeSyncConfig":       "ntp.useNTS",
	"UserVolumeConfig":     "encryption.allowDiscards filesystem.xfs scrub trim",
	"VolumeConfig":         "encryption.allowDiscards filesystem mount.disableAccessTime scrub trim",
}

// isHostField reports whether hostFields has a path, which starts with the document's kind.
func isHostField(path string) bool {
	kind, field, _ := strings.Cut(listIndex.ReplaceAllString(path, ""), ".")
	return slices.Contains(strings.Fields(hostFields[kind]), field)
}

// changedInTalos14 reports whether machinery would not decode a kind of document, or not all of it.
func changedInTalos14(kind string) bool { return newKinds[kind] != nil || hostFields[kind] != "" }
