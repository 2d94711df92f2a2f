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

// These kinds can only be foreseen.
const (
	// Cgroups is the kubelet's tree of that name, with whatever still runs in it.
	Cgroups Kind = "cgroups"
	// Chains is every iptables chain whose name begins so.
	Chains Kind = "iptables chains"
	// ForeignTable is an nftables table such as "ip kube-proxy".
	ForeignTable Kind = "nftables table"
	// SharedTable is one that iptables makes on first use. It goes only if it is empty.
	SharedTable Kind = "iptables table"
)

const foreseer = "programs"

// Foresee records changes that the node's programs are going to make, so that
// UndoAll takes them back too. What exists already is someone else's.
func (l *Ledger) Foresee(changes ...Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()

	records := slices.Clone(l.records)
	var errs []error
	for _, change := range withParents(changes) {
		if slices.ContainsFunc(records, func(r Record) bool { return r.Owner == foreseer && r.isOf(change) }) {
			continue
		}
		before, foreign, err := inspectForeseen(change)
		if err != nil {
			errs = append(errs, fmt.Errorf("look for %s %s: %w", change.Kind, change.Name, err))
		} else if record, due := l.recordFor(foreseer, change, before, foreign); due {
			records = append(records, record)
		}
	}
	if len(records) > len(l.records) {
		errs = append(errs, l.save(records))
	}
	return errors.Join(errs...)
}

func inspectForeseen(change Change) (before *Before, foreign bool, err error) {
	switch change.Kind {
	case Setting:
		// What this kernel lacks, nobody can change.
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

func revertForeseen(record Record) error {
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

// othersRelyOn is true of forwarding on a host that runs Docker or the like. If
// that started after the agent, it found all this in place and would not notice
// its going.
func othersRelyOn(record Record) bool {
	forwarding := record.Kind == Module && record.Name == "br_netfilter" || record.Kind == Setting &&
		(record.Name == "/proc/sys/net/ipv4/ip_forward" || strings.HasPrefix(record.Name, "/proc/sys/net/bridge/bridge-nf-call-"))
	if !forwarding {
		return false
	}
	all, _ := net.Interfaces() // Without the list there is nobody to spare.
	return slices.ContainsFunc(all, func(link net.Interface) bool { return links.ServesGuests(link.Name) })
}
