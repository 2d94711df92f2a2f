// Package hostsetup gives the host what Kubernetes and the config ask for: kernel
// modules, kernel parameters, files and folders. Every change goes through the
// ledger, and is undone when the config no longer asks for it.
package hostsetup

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner         = "host-setup"
	reservedPorts = "/proc/sys/net/ipv4/ip_local_reserved_ports"
	// apiPorts lie in the range from which outgoing connections take theirs.
	apiPorts = "50000-50001"
)

// Controller prepares the host.
func Controller(book *ledger.Ledger) reconcile.Controller {
	return reconcile.Controller{
		Name:    owner,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.HostPrepared, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				p.Unfinished(book.Converge(owner))
				return nil
			}
			setup, findings := node.HostSetup()
			p.Unfinished(findings.Err())

			p.Unfinished(foresee(book, *node))
			reserved, _ := os.ReadFile(reservedPorts) // If it cannot be read, setting it fails too.
			if err := book.Converge(owner, changes(*node, setup, strings.TrimSpace(string(reserved)))...); err != nil {
				p.Unfinished(err)
				resources.Diagnose(p, "host-setup", "a change to the host could not be made", err)
			}
			// The rest has been made, and the kubelet says if it cannot do without that one.
			resources.HostPrepared.Put(p, resources.Milestone{})
			return nil
		},
	}
}

// changes lists modules first, as they bring parameters of their own.
func changes(node render.Node, setup render.HostSetup, reserved string) []ledger.Change {
	var all []ledger.Change
	if !node.Host.SharedKernel {
		all = append(all, ledger.Change{Kind: ledger.Module, Name: "br_netfilter"})
	}
	for _, module := range setup.Modules {
		all = append(all, ledger.Change{Kind: ledger.Module, Name: module.Name, Content: []byte(strings.Join(module.Parameters, "\n"))})
	}

	settings := maps.Clone(setup.Settings)
	if settings[ipv6Conf+"all/forwarding"] == "1" {
		all = append(all, keepAdvertisements(ipv6Conf, uplinks(), settings)...)
	}
	if _, given := settings[reservedPorts]; !given {
		if !strings.Contains(reserved, apiPorts) {
			reserved = strings.TrimPrefix(reserved+","+apiPorts, ",")
		}
		settings[reservedPorts] = reserved
	}
	for _, path := range slices.Sorted(maps.Keys(settings)) {
		all = append(all, ledger.Change{Kind: ledger.Setting, Name: path, Content: []byte(settings[path])})
	}

	all = append(all, ledger.Change{Kind: ledger.Dir, Name: paths.CNIConfig}, ledger.Change{Kind: ledger.Dir, Name: paths.KubeletData})
	if node.ControlPlane != nil {
		all = append(all, ledger.Change{Kind: ledger.Dir, Name: filepath.Dir(paths.AuditLogs)})
	}
	for _, file := range setup.Files {
		all = append(all, ledger.Change{Kind: ledger.File, Name: file.Path, Content: []byte(file.Content), Mode: file.Mode, Append: file.Append})
	}
	return all
}
