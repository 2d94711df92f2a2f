package health

import (
	"crypto/x509"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

func TestOnlyAMachineThatDoesNotAnswerIsReportedDown(t *testing.T) {
	const handshake = "transport: authentication handshake failed: tls: failed to verify certificate: "
	elsewhere := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(192, 0, 2, 99)}}
	for _, test := range []struct{ failure, cause, next, endpoint string }{
		{"context deadline exceeded", "is down", "start the machine", "control plane is up"},
		{"transport: authentication handshake failed: context deadline exceeded", "is down", "start the machine", "control plane is up"},
		{"dial tcp 192.0.2.12:50000: connect: connection refused", "the machine is up", "kubectl delete node n2", "control plane is up"},
		{handshake + x509.HostnameError{Certificate: &x509.Certificate{}, Host: "192.0.2.12"}.Error(), "no config", "kubectl delete node n2", "no config"},
		{handshake + x509.HostnameError{Certificate: &x509.Certificate{}, Host: "n2"}.Error(), "no config", "kubectl delete node n2", "no config"},
		{handshake + x509.HostnameError{Certificate: elsewhere, Host: "192.0.2.12"}.Error(), "not for this address", "certSANs", "certSANs"},
		{"transport: authentication handshake failed: EOF", "no config", "kubectl delete node n2", "control plane is up"},
		{"transport: authentication handshake failed: read: connection reset by peer", "no config", "kubectl delete node n2", "control plane is up"},
		{handshake + x509.UnknownAuthorityError{}.Error(), "not from this cluster's CA", "CA rotation", "this cluster's talosconfig"},
		{handshake + x509.CertificateInvalidError{Reason: x509.Expired}.Error(), "expired", "clocks", "clocks"},
		{"error reading server preface: remote error: tls: expired certificate", "expired", "clocks", "clocks"},
		{"error reading server preface: remote error: tls: unknown certificate authority", "does not accept", "acceptedCAs", "this cluster's talosconfig"},
	} {
		s := healthyCluster()
		s.stop(2)
		s.nodes[2].attempts = []string{"no route to host", test.failure}
		_, report := headlines(s, UntilAll)
		require.Len(t, report.Problems, 1)
		assert.Contains(t, report.Problems[0].Cause, test.cause, test.failure)
		assert.Contains(t, report.Problems[0].Next, test.next, test.failure)
		if test.cause != "is down" {
			assert.NotContains(t, report.Explain(), "start the machine")
		}
		assert.Contains(t, endpointRemedy(test.failure), test.endpoint, test.failure)
	}
}

func TestTheNodeOfAResetMachineIsToBeDeleted(t *testing.T) {
	for _, expectedNodes := range []int{3, 2} {
		s := healthyCluster()
		s.stop(2)
		s.kube.nodes.Items[2].Annotations, s.kube.nodes.Items[2].Spec.Unschedulable = map[string]string{resources.AnnotationReset: "true"}, true
		s.nodes = s.nodes[:expectedNodes]
		_, report := headlines(s, UntilAll)
		require.Len(t, report.Problems, 1, report.Explain())
		assert.Contains(t, report.Problems[0].Cause, "was reset")
		assert.Regexp(t, "^kubectl delete node n2", report.Problems[0].Next)
	}
}
