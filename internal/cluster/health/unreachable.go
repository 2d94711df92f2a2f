package health

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/resources"
)

// callFailure is why a call to the Talos API failed. Higher values are more specific,
// and win when a node's addresses fail in different ways.
type callFailure int

const (
	noAnswer callFailure = iota
	connectionRefused
	connectionClosed
	clientRejected
	wrongAddress
	outsideValidity
	otherAuthority
	maintenanceMode
)

// failurePatterns are tried in order. They match on text, because a control plane that
// forwards a call passes on only the text of the error.
var failurePatterns = []struct {
	text    string
	failure callFailure
}{
	{"doesn't contain any IP SANs", maintenanceMode},
	{"certificate is not valid for any names", maintenanceMode},
	{"expired or is not yet valid", outsideValidity},
	{"expired certificate", outsideValidity},
	{"x509: certificate is valid for", wrongAddress},
	{"client certificate", clientRejected},
	{"remote error: tls:", clientRejected},
	{"x509:", otherAuthority},
	{"connection refused", connectionRefused},
	{"connection reset by peer", connectionClosed},
	{"handshake failed: EOF", connectionClosed},
}

func classify(errors ...string) callFailure {
	worst := noAnswer
	for _, text := range errors {
		for _, pattern := range failurePatterns {
			if strings.Contains(text, pattern.text) {
				worst = max(worst, pattern.failure)
				break
			}
		}
	}
	return worst
}

const clockRemedy = "set the clocks of the hosts, and look at the talosconfig's expiry with 'talosctl config info'"

// explainUnreachable says why a node's Talos API could not be called, and what to do about it.
func explainUnreachable(n *node) (cause, next string) {
	failure, remove := classify(n.attempts...), "kubectl delete node "+cmp.Or(n.Name, "NAME")
	switch {
	case n.object != nil && n.object.Annotations[resources.AnnotationReset] != "":
		return "the node was reset, and its Node is left over", remove + ", or give the machine a config again"
	case n.ControlPlane:
		remove += ", and remove its etcd member if 'talosctl etcd members' lists it"
	}
	switch failure {
	case maintenanceMode:
		return "the node has no config: it was reset, or has not been given one",
			"give it one with 'talosctl apply-config --insecure', or if it was reset for good: " + remove
	case otherAuthority:
		return "the node's certificate is not from this cluster's CA",
			"if it missed a CA rotation, apply its current config; if it was reset or has joined another cluster: " + remove
	case outsideValidity:
		return "a certificate has expired or is not valid yet", clockRemedy
	case wrongAddress:
		return "the node's certificate is not for this address", "add the address to machine.certSANs, or if another machine has taken it: " + remove
	case clientRejected:
		return "the node does not accept the control plane's certificate", "make machine.ca and machine.acceptedCAs the same on both"
	case connectionClosed:
		return "the node seems to have no config, as after a reset: its Talos API closes connections without an answer",
			"give it a config with 'talosctl apply-config --insecure' from an address that it accepts, or if it was reset for good: " + remove
	case connectionRefused:
		return "the machine is up, but its Talos API refuses connections",
			"look at 'systemctl status thole' and the firewall there, or if the node was reset: " + remove
	default:
		return "the node is down or unreachable: its Talos API does not answer",
			"start the machine, or open TCP port 50000 to it; if it is gone for good, delete its Node"
	}
}

// endpointRemedy says what to do about the error of a call to the talosconfig's endpoints.
func endpointRemedy(text string) string {
	switch failure := classify(text); {
	case failure == maintenanceMode:
		return "the endpoint has no config: give it one with 'talosctl apply-config --insecure', or name another control plane with --endpoints"
	case failure == outsideValidity:
		return clockRemedy
	case failure == wrongAddress:
		return "use an address that the certificate has, or add this one to machine.certSANs"
	case slices.Contains([]callFailure{otherAuthority, clientRejected}, failure):
		return "use this cluster's talosconfig, as of its last CA rotation; 'talosctl config info' shows which is in use"
	default:
		return "check that a control plane is up, and that the talosconfig has its address and this cluster's credentials"
	}
}
