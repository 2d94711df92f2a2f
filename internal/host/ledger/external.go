//go:build linux

package ledger

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/podcgroups"
)

// Other programs of the node make these kinds, so they are valid only in RecordExternal.
const (
	// Cgroups is the kubelet's cgroup tree of that name. Undoing it kills whatever still
	// runs in it.
	Cgroups Kind = "cgroups"
	// Chains is every iptables chain whose name begins with the change's name.
	Chains Kind = "iptables chains"
	// ForeignTable is an nftables table such as "ip kube-proxy".
	ForeignTable Kind = "nftables table"
	// SharedTable is an nftables table that iptables makes on first use. It is removed
	// only if it is empty.
	SharedTable Kind = "iptables table"
)

// externalOwner is the owner of the records that RecordExternal makes. It is stored on disk.
const externalOwner = "programs"

// RecordExternal records changes that the node's other programs, such as the kubelet, are
// expected to make, so that UndoAll undoes them too. It changes nothing on the host.
// Settings are recorded with their current value; anything else that exists already is
// not the node's, and is not recorded.
func (l *Ledger) RecordExternal(changes ...Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()

	records := slices.Clone(l.records)
	var errs []error
	for _, change := range withParents(changes) {
		if slices.ContainsFunc(records, func(r Record) bool { return r.Owner == externalOwner && r.isOf(change) }) {
			continue
		}
		before, foreign, err := inspectExternal(change)
		if err != nil {
			errs = append(errs, fmt.Errorf("look for %s %s: %w", change.Kind, change.Name, err))
		} else if record, isNew := l.recordFor(externalOwner, change, before, foreign); isNew {
			records = append(records, record)
		}
	}
	if len(records) > len(l.records) {
		errs = append(errs, l.save(records))
	}
	return errors.Join(errs...)
}

func inspectExternal(change Change) (before *Before, foreign bool, err error) {
	switch change.Kind {
	case Setting:
		// A setting that this kernel lacks cannot change, so it gets no record.
		value, err := os.ReadFile(change.Name)
		return &Before{Content: value}, err != nil, nil
	case Cgroups:
		return nil, podcgroups.Exist(change.Name), nil
	case Chains:
		chains, err := firewall.Chains(change.Name)
		return nil, len(chains) > 0, err
	case ForeignTable, SharedTable:
		return nil, nft.Foreign(change.Name).Exists(), nil
	default:
		return nil, files.Exists(change.Name), nil
	}
}

func revertExternal(record Record) error {
	switch record.Kind {
	case Cgroups:
		return podcgroups.Remove(record.Name)
	case Chains:
		return firewall.RemoveChains(record.Name)
	case ForeignTable:
		return nft.Foreign(record.Name).Remove()
	case SharedTable:
		return nft.Foreign(record.Name).RemoveIfIdle()
	default:
		return nil
	}
}

// othersRelyOn reports whether a change must stay because it enables forwarding on a
// host that runs Docker, libvirt or the like. If such a program started after the
// agent, it found forwarding on, and would not turn it on again.
func othersRelyOn(record Record) bool {
	forwarding := record.Kind == Module && record.Name == "br_netfilter" || record.Kind == Setting &&
		(record.Name == "/proc/sys/net/ipv4/ip_forward" || strings.HasPrefix(record.Name, "/proc/sys/net/bridge/bridge-nf-call-"))
	if !forwarding {
		return false
	}
	all, _ := net.Interfaces() // On an error, assume that there is no such bridge.
	return slices.ContainsFunc(all, func(link net.Interface) bool { return links.IsGuestBridge(link.Name) })
}
