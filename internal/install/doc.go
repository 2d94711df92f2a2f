// Package install puts the agent on a host as a systemd unit, and takes the node
// off it again.
//
// Installing converges: it changes only what differs, and checks everything
// before it changes anything. Uninstalling can be repeated after a failure at any
// point, as the ledgers go last. Neither talks to the agent: they stop it, which
// stops nothing else, and stand in for it.
package install
