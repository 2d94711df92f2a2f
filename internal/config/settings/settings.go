// Package settings is Thole's own settings, which have no place in a machine
// config: clients reject keys that they do not know.
//
// Each is a flag of the agent and, under the same name, a key of its file. The
// flags parse both, so the two cannot differ in what they accept.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tholepin/thole/internal/release"
)

// Settings are those of one agent.
type Settings struct {
	// Config is a machine config to apply, unless it is unchanged since it last was.
	Config string
	// Bundle is an archive of images to import.
	Bundle          string
	MaintenanceFrom []netip.Prefix
	OpenFirewall    bool
	// PublicAddress is an address or a name for the certificate of the Talos API, if any.
	PublicAddress string
	// MetricsListen is the address to serve Prometheus metrics on, if any.
	MetricsListen string
	// SnapshotEvery is how often a control plane saves etcd; zero is never.
	SnapshotEvery time.Duration
	SnapshotsKept int
	TalosVersion  TalosVersion
}

// Flags gives the settings their defaults, and returns the flags that change them.
func (s *Settings) Flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	flags.StringVar(&s.Config, "config", "", "machine config `FILE`, applied at start whenever it has changed")
	flags.Var((*subnets)(&s.MaintenanceFrom), "maintenance-from", "while there is no config, take one from anyone in this `CIDR`, who thereby becomes root")
	flags.Var((*host)(&s.PublicAddress), "public-address", "the `HOST` by which clients reach this node through NAT, for the certificate of its Talos API")
	flags.StringVar(&s.Bundle, "bundle", "", "image bundle `FILE` to import, from 'thole bundle build'")
	flags.BoolVar(&s.OpenFirewall, "open-firewall", false, "keep ufw, firewalld, iptables and Docker's chain open for the node's ports and pods")
	flags.Var((*address)(&s.MetricsListen), "metrics-listen", "serve Prometheus metrics on this `HOST:PORT`")
	flags.DurationVar(&s.SnapshotEvery, "snapshot-every", 6*time.Hour, "how often a control plane saves a snapshot of etcd; 0 for never")
	flags.IntVar(&s.SnapshotsKept, "snapshots-kept", 5, "how many snapshots of etcd to keep")
	flags.Var(&s.TalosVersion, "talos-version", "the `VERSION` of Talos to report to clients: "+talosVersions())
	return flags
}

// Check refuses values that have the right type and make no sense.
func (s Settings) Check() error {
	switch {
	case s.SnapshotEvery < 0:
		return errors.New("snapshot-every is negative; 0 means never")
	case s.SnapshotsKept < 1:
		return errors.New("snapshots-kept must be 1 or more; to save none, set snapshot-every to 0")
	default:
		return nil
	}
}

// TalosVersion is the minor version of Talos that a node reports. If it is empty, the version
// follows from the node's config.
type TalosVersion string

const automatic = "auto"

func talosVersions() string {
	var names []string
	for _, talos := range release.TalosVersions {
		names = append(names, fmt.Sprint("1.", talos.Minor))
	}
	return strings.Join(names, ", ") + " or " + automatic
}

// Pinned returns the version, and false if it follows from the config.
func (v TalosVersion) Pinned() (release.Talos, bool) {
	for _, talos := range release.TalosVersions {
		if string(v) == fmt.Sprint("1.", talos.Minor) {
			return talos, true
		}
	}
	return release.Talos{}, false
}

// Set takes a minor version, or "auto".
func (v *TalosVersion) Set(text string) error {
	if text == automatic {
		text = ""
	} else if _, known := TalosVersion(text).Pinned(); !known {
		return errors.New("it must be " + talosVersions())
	}
	*v = TalosVersion(text)
	return nil
}

// Type names the value in a flag's help.
func (*TalosVersion) Type() string     { return "version" }
func (v *TalosVersion) String() string { return cmp.Or(string(*v), automatic) }

type address string

func (a *address) Set(text string) error {
	if _, _, err := net.SplitHostPort(text); err != nil && text != "" {
		return errors.New("it must be HOST:PORT, such as 127.0.0.1:9100")
	}
	*a = address(text)
	return nil
}

func (*address) Type() string     { return "address" }
func (a *address) String() string { return string(*a) }

// host is in the form in which the API compares a call's target with it.
type host string

func (h *host) Set(text string) error {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		text = addr.Unmap().String()
	} else if text = strings.ToLower(text); text != "" && len(validation.IsDNS1123Subdomain(text)) > 0 {
		return errors.New("it must be an IP address or a DNS name, with no port")
	}
	*h = host(text)
	return nil
}

func (*host) Type() string     { return "host" }
func (h *host) String() string { return string(*h) }

const listType = "subnets"

type subnets []netip.Prefix

func (s *subnets) Set(list string) error {
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("%q is not a subnet such as 192.168.1.0/24, or 192.168.1.5/32 for one address", text)
		}
		*s = append(*s, subnet)
	}
	return nil
}

func (*subnets) Type() string { return listType }

func (s *subnets) String() string {
	var texts []string
	for _, subnet := range *s {
		texts = append(texts, subnet.String())
	}
	return strings.Join(texts, ",")
}
