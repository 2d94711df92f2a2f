//go:build linux

package hostnet

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/nft"
)

func (n Network) addRules(ctx context.Context, owner uint32, registry uint16) error {
	rules := nft.LocalCluster{Bridge: n.Bridge, Subnet: n.Subnet, Gateway: n.Gateway(), Offline: n.Offline, Owner: owner, APIPort: constants.ApidPort, RegistryPort: registry}
	if err := rules.Write(n.Bridge); err != nil {
		return err
	}
	return editForward(ctx, "-I", n.missingAccepts)
}

func (n Network) removeRules(ctx context.Context) error {
	return errors.Join(nft.Remove(n.Bridge), editForward(ctx, "-D", n.ownAccepts))
}

// editForward inserts or deletes the rules that pick chooses from the listing
// of each FORWARD chain.
func editForward(ctx context.Context, verb string, pick func(listing string) [][]string) error {
	var errs []error
	for _, iptables := range iptablesPrograms() {
		listing, err := command.RunContext(ctx, iptables, "-w", "-S", "FORWARD")
		if err != nil {
			// A chain that iptables cannot show is not Docker's, and has no rule of ours.
			if !strings.Contains(err.Error(), "incompatible") {
				errs = append(errs, err)
			}
			continue
		}
		for _, rule := range pick(listing) {
			_, err := command.RunContext(ctx, iptables, append([]string{"-w", verb, "FORWARD"}, rule...)...)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// iptablesPrograms returns a program for each back end that may have rules.
func iptablesPrograms() []string {
	wanted := []string{"iptables-nft"}
	// Merely listing the legacy table would create it.
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); slices.Contains(strings.Fields(string(tables)), "filter") {
		wanted = append(wanted, "iptables-legacy")
	}
	var programs []string
	for _, name := range wanted {
		if command.Exists(name) {
			programs = append(programs, name)
		} else if command.Exists("iptables") {
			programs = append(programs, "iptables")
		}
	}
	return slices.Compact(programs)
}
