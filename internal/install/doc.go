// Package install puts the agent on a host as a systemd unit, and takes the node off it again.
//
// Installing is idempotent: it changes only what differs, and checks everything before
// it changes anything. Uninstalling can be repeated after a failure at any point,
// because the ledgers (the records of changes to the host) are deleted last. Neither
// calls the agent's API: they stop the agent, which leaves its services running, and
// run its code in their own process.
package install
