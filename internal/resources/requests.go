package resources

import (
	"crypto/x509"
	"errors"
	"net/netip"
	"time"
)

// ApplyRequest asks for a new machine config.
type ApplyRequest struct {
	Text []byte
	When When
	// Timeout is how long a config applied in try mode stays active.
	Timeout time.Duration
	DryRun  bool
	// FirstOnly fails with ErrConfigured if the node has a config.
	FirstOnly bool
	// Senders are the client and then the node that forwarded its call, if one did.
	// A config from a file has none.
	Senders []Sender
}

// Sender is the far end of a connection to the Talos API.
type Sender struct {
	Address netip.Addr
	// Chain starts with the sender's own certificate. It is empty in maintenance mode,
	// in which a node with no config accepts one from a client with no certificate.
	Chain []*x509.Certificate
}

// When says when an applied config becomes active.
type When int

// The values of When. TryMode is talosctl's try mode: the config is active at once,
// and is not stored.
const (
	Now When = iota
	NextBoot
	TryMode
)

// ApplyResult is what the sender of a config should know.
type ApplyResult struct {
	Warnings []string
	// When is Now for a first config, whatever was asked.
	When When
	// Preview says what a dry run would have changed.
	Preview string
}

// The ways in which a request can clash with the state of the node.
var (
	ErrConfigured   = errors.New("this node already has a config; use a talosconfig, and leave out --insecure")
	ErrResetting    = errors.New("this node is being reset; try again in a moment")
	ErrBootstrapped = errors.New("the cluster is already bootstrapped")
)

// PermanentError refuses a request that would be refused again, until someone does what it says.
type PermanentError string

func (e PermanentError) Error() string { return string(e) }
