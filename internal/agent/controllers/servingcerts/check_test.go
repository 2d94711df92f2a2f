package servingcerts

import (
	"crypto/x509"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// attempt is a kubelet's request, and its Node.
type attempt struct {
	subject pki.Request
	spec    certificatesv1.CertificateSigningRequestSpec
	node    corev1.Node
	local   localKubelet
}

// claim has the Node list a host, and the request ask for it.
func (a *attempt) claim(host string) {
	a.subject.Hosts = append(a.subject.Hosts, host)
	a.node.Status.Addresses = append(a.node.Status.Addresses, corev1.NodeAddress{Address: host})
}

func TestReview(t *testing.T) {
	controlPlane := testconfig.Node(t, machine.TypeControlPlane, `
machine: {network: {interfaces: [{interface: eth0, vip: {ip: 192.0.2.100}}]}}
cluster: {apiServer: {certSANs: [Other.example.org, "*.lb.example.org", "2001:db8::99"]}}`)
	api := apiNames{network: controlPlane.Network, hosts: append(certificateNames(&controlPlane), "198.51.100.10", "api.example.org")}
	// asControlPlane makes the attempt at the control plane w1, whose kubelet has the client certificate "own".
	asControlPlane := func(credential ...string) func(*attempt) {
		return func(a *attempt) {
			a.claim("198.51.100.10")
			a.local = localKubelet{node: "w1", credentials: []string{"own"}}
			a.spec.Extra = map[string]certificatesv1.ExtraValue{credentialKey: credential}
		}
	}
	claims := func(host string) func(*attempt) { return func(a *attempt) { a.claim(host) } }
	for name, test := range map[string]struct {
		change func(*attempt)
		want   string
	}{
		"its own names":                                     {claims("W1.example.org"), ""},
		"a control plane's own address":                     {asControlPlane("own"), ""},
		"that, before Kubernetes 1.32":                      {asControlPlane(), ""},
		"a control plane's name with another's credentials": {asControlPlane("other"), "could impersonate"},
		"a name in certSANs":                                {claims("other.example.org."), "could impersonate"},
		"an address in certSANs":                            {claims("2001:DB8:0::99"), "could impersonate"},
		"a name under a wildcard in certSANs":               {claims("w1.lb.example.org"), "could impersonate"},
		"a name that the wildcard does not match":           {claims("w1.rack.lb.example.org"), ""},
		"the virtual IP":                                    {claims("192.0.2.100"), "could impersonate"},
		"a control plane's host name":                       {claims(controlPlane.ShortName()), "could impersonate"},
		"a Node that is only labelled as a control plane": {func(a *attempt) {
			a.claim("198.51.100.10")
			a.node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}, "could impersonate"},
		"another address":           {func(a *attempt) { a.subject.Hosts = []string{"198.51.100.21"} }, "not among"},
		"another name":              {func(a *attempt) { a.subject.Hosts = []string{"w1", "w2"} }, "not among"},
		"no name":                   {func(a *attempt) { a.subject.Hosts = nil }, "must name hosts"},
		"another subject":           {func(a *attempt) { a.subject.CommonName = "system:node:w2" }, "subject"},
		"another organization":      {func(a *attempt) { a.subject.Organizations = []string{nodesGroup, "system:masters"} }, "subject"},
		"a bootstrap token":         {func(a *attempt) { a.spec.Username = "system:bootstrap:abcdef" }, "not from a kubelet"},
		"outside the group":         {func(a *attempt) { a.spec.Groups = nil }, "not from a kubelet"},
		"client use":                {func(a *attempt) { a.spec.Usages = append(a.spec.Usages, certificatesv1.UsageClientAuth) }, "usages"},
		"the API's Service address": {claims("10.96.0.1"), "could impersonate"},
		"the API's Service name":    {claims("kubernetes.default.svc"), "could impersonate"},
		"the cluster's endpoint":    {claims("API.example.org"), "could impersonate"},
		"a control plane's address": {claims("198.51.100.10"), "could impersonate"},
		"loopback":                  {claims("127.0.0.1"), "could impersonate"},
		"a wildcard":                {claims("*.example.org"), "could impersonate"},
	} {
		a := attempt{
			subject: pki.Request{CommonName: "system:node:w1", Organizations: []string{nodesGroup}},
			spec: certificatesv1.CertificateSigningRequestSpec{
				Username: "system:node:w1", Groups: []string{nodesGroup},
				Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
			},
		}
		a.claim("w1")
		a.claim("198.51.100.20")
		a.claim("2001:DB8:0::20")
		test.change(&a)
		var err error
		a.spec.Request, _, err = pki.NewCSR(a.subject, &x509.Certificate{})
		require.NoError(t, err)

		asked, err := readRequest(&request{Spec: a.spec})
		if err == nil {
			assert.Equal(t, "w1", asked.node)
			err = asked.match(&a.node, api, a.local)
		}
		if test.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, test.want, name)
		}
	}
}

func TestInUse(t *testing.T) {
	inFile := config.Object{"serverTLSBootstrap": true}
	assert.False(t, inUse(config.Kubelet{}))
	assert.True(t, inUse(config.Kubelet{ExtraConfig: inFile}))
	assert.True(t, inUse(config.Kubelet{ExtraArgs: config.Args{"rotate-server-certificates": {"true"}}}))
	assert.False(t, inUse(config.Kubelet{ExtraConfig: inFile, ExtraArgs: config.Args{"rotate-server-certificates": {"false"}}}))
}
