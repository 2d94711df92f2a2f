package resources

import "errors"

// ApplyRequest asks for a new machine config.
type ApplyRequest struct {
	Text   []byte
	DryRun bool
	// FirstOnly fails with ErrConfigured if the node has a config.
	FirstOnly bool
}

// ApplyResult is what the sender of a config should know.
type ApplyResult struct {
	Warnings []string
}

// The ways in which a request can clash with the state of the node.
var (
	ErrConfigured   = errors.New("this node already has a config; use a talosconfig, and leave out --insecure")
	ErrBootstrapped = errors.New("the cluster is already bootstrapped")
)
