//go:build linux

package bringup

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	talosclient "github.com/siderolabs/talos/pkg/machinery/client/config"

	tholeconfig "github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

var addressPattern = regexp.MustCompile(`\b\d+\.\d+\.\d+\.\d+\b|\bfd74:686f:6c65:[0-9a-f:]+`)

// Relocate returns a node's config for another cluster of the same size. Each address of the old
// subnet moves, wherever it is written: the endpoint, a virtual IP, a load balancer's range, a mirror.
func Relocate(text []byte, controlPlane bool, from, to *inventory.Cluster) ([]byte, error) {
	if from.Registry != 0 {
		for _, patch := range registryRemovals(from) {
			// The user may have taken it out already.
			if without, err := tholeconfig.Patch(text, []byte(patch)); err == nil {
				text = without
			}
		}
	}
	text = addressPattern.ReplaceAllFunc(text, func(match []byte) []byte {
		address, err := netip.ParseAddr(string(match))
		if moved := hostnet.Move(address, from.Network.Subnet, to.Network.Subnet); err == nil && moved != address {
			return []byte(moved.String())
		}
		return match
	})
	return tholeconfig.Patch(text, []byte(registryPatch(to, controlPlane)))
}

// Talosconfig issues new credentials with the CA in a control plane's config.
func Talosconfig(c *inventory.Cluster, controlPlaneConfig []byte) ([]byte, error) {
	loaded, findings := tholeconfig.LoadStored(controlPlaneConfig)
	if loaded == nil {
		return nil, fmt.Errorf("read the control plane's config: %w", findings.Err())
	}
	secrets, err := loaded.Secrets()
	if err != nil {
		return nil, err
	}
	admin, err := secrets.Admin()
	if err != nil {
		return nil, err
	}
	return talosclient.NewConfig(c.Name, c.Endpoints(), secrets.TalosCA(), admin).Bytes()
}

// announcement is the ConfigMap in which Tilt, Skaffold and others look for a registry.
const announcement = "local-registry-hosting"

// registryPatch has the nodes pull from the cluster's registry under the name that the host uses.
// It is empty for a cluster that has none.
func registryPatch(c *inventory.Cluster, controlPlane bool) string {
	if c.Registry == 0 {
		return ""
	}
	name, gateway := c.RegistryName(), netip.AddrPortFrom(c.Network.Gateway(), c.Registry)
	patch := fmt.Sprintf(`machine: {registries: {mirrors: {%q: {endpoints: ["http://%s"], skipFallback: true}}}}`, name, gateway)
	if !controlPlane {
		return patch
	}
	object := strings.Join([]string{
		"apiVersion: v1", "kind: ConfigMap", "metadata: {name: " + announcement + ", namespace: kube-public}", "data:", "  localRegistryHosting.v1: |",
		fmt.Sprintf("    host: %q", name), fmt.Sprintf("    hostFromClusterNetwork: %q", gateway), "",
	}, "\n")
	return patch + fmt.Sprintf("\ncluster: {inlineManifests: [{name: %s, contents: %q}]}", announcement, object)
}

func registryRemovals(c *inventory.Cluster) []string {
	return []string{
		fmt.Sprintf("machine: {registries: {mirrors: {%q: {$patch: delete}}}}", c.RegistryName()),
		"cluster: {inlineManifests: [{name: " + announcement + ", $patch: delete}]}",
	}
}
