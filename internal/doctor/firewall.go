//go:build linux

package doctor

// FirewallID is the ID of the finding that the host's firewall is in the way.
const FirewallID = "firewall"
