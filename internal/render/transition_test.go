package render_test

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func newCA(t *testing.T) *talosx509.PEMEncodedCertificateAndKey {
	ca, err := talosx509.NewSelfSignedCertificateAuthority(talosx509.Organization("talos"), talosx509.ECDSA(true))
	require.NoError(t, err)
	return talosx509.NewCertificateAndKeyFromCertificateAuthority(ca)
}

func b64(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

func pair(ca *talosx509.PEMEncodedCertificateAndKey) string {
	return fmt.Sprintf("{crt: %s, key: %s}", b64(ca.Crt), b64(ca.Key))
}

// expectFindings takes a pattern for all findings as text, or "" for none.
func expectFindings(t *testing.T, want string, findings config.Findings, about string) {
	t.Helper()
	if want == "" {
		assert.Empty(t, findings, about)
		return
	}
	var text strings.Builder
	for _, finding := range findings {
		text.WriteString(map[bool]string{true: "refused ", false: "warned "}[finding.Refusal] + finding.String() + "\n")
	}
	assert.Regexp(t, want, text.String(), about)
}

func check(step render.Transition) (findings config.Findings) {
	step.Check(&findings)
	return findings
}

func TestTransitionsOfAnEtcdMember(t *testing.T) {
	const key = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
	current, other := testconfig.Node(t, machine.TypeControlPlane), newCA(t)
	for _, test := range []struct {
		patch, want string
		// always is true if the node need not have joined.
		always bool
	}{
		{"cluster: {id: another}", `refused cluster.id: .*talosctl reset`, true},
		{"cluster: {secret: " + key + "}", `refused cluster.secret: .*first remove it`, true},
		{"machine: {ca: " + pair(other) + "}", `refused machine.ca: .*rotate-ca`, true},
		{"cluster: {ca: " + pair(other) + "}", `refused cluster.ca: .*rotate-ca`, true},
		{"cluster: {etcd: {ca: " + pair(other) + "}}", `refused cluster.etcd.ca: .*talosctl get mc`, false},
		{"cluster: {serviceAccount: {key: " + b64(other.Key) + "}}", `refused cluster.serviceAccount: .*talosctl get mc`, false},
		{"cluster: {secretboxEncryptionSecret: " + key + "}", `refused cluster.secretboxEncryptionSecret: .*unreadable`, false},
		{"cluster: {secretboxEncryptionSecret: {$patch: delete}}", `refused cluster.secretboxEncryptionSecret: .*unreadable`, false},
		{"cluster: {network: {serviceSubnets: [10.112.0.0/12]}}", `^refused cluster.network.serviceSubnets: cannot change from 10.96.0.0/12 to 10.112.0.0/12.*\n$`, false},
		{"cluster: {network: {podSubnets: [10.244.0.0/16, 'fd00:1::/56']}}", `^refused cluster.network.podSubnets: .*new cluster.*\n$`, false},
		{"cluster: {apiServer: {extraArgs: {service_cluster_ip_range: 10.112.0.0/12}}}", `refused cluster.apiServer.extraArgs.service-cluster-ip-range: cannot change`, false},
		{"cluster: {controllerManager: {extraArgs: {cluster-cidr: 10.245.0.0/16}}}", `refused cluster.controllerManager.extraArgs.cluster-cidr: cannot change`, false},
		{"cluster: {apiServer: {extraArgs: {etcd-prefix: /other}}}", `refused cluster.apiServer.extraArgs.etcd-prefix`, false},
		{"cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.5.21'}}", `refused cluster.etcd.image: .*cannot read the data`, false},
		{"cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.8.0'}}", `refused cluster.etcd.image: .*one minor version at a time`, false},
		{"cluster: {apiServer: {image: 'registry.k8s.io/kube-apiserver:v1.32.0'}}", `refused cluster.apiServer.image: .*upgrade-k8s`, false},
		{"cluster: {network: {dnsDomain: example.internal}}", `^warned cluster.network.dnsDomain`, false},

		{"cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.7.0'}}", "", false},
		{"cluster: {apiServer: {image: 'registry.k8s.io/kube-apiserver:v1.35.0'}}", "", false},
		{"cluster: {apiServer: {extraArgs: {service-cluster-ip-range: 10.96.0.0/12, etcd-prefix: /registry/}}}", "", false},
		{"cluster: {clusterName: renamed, token: abcdef.0123456789abcdef, aggregatorCA: " + pair(other) + "}", "", false},
		{"cluster: {secret: {$patch: delete}, discovery: {enabled: false}}", "", false},
	} {
		step := render.Transition{Current: current, Next: testconfig.Node(t, machine.TypeControlPlane, test.patch), Joined: true, EtcdImage: current.ControlPlane.Etcd.Image}
		expectFindings(t, test.want, check(step), test.patch)
		if step.Joined = false; !test.always {
			test.want = ""
		}
		expectFindings(t, test.want, check(step), "before it has joined: "+test.patch)
	}
}

func TestChangesOfRole(t *testing.T) {
	plane, worker := testconfig.Node(t, machine.TypeControlPlane), testconfig.Node(t, machine.TypeWorker)
	expectFindings(t, `refused machine.type: .*talosctl etcd leave`, check(render.Transition{Current: plane, Next: worker, Joined: true}), "demoting a member")
	expectFindings(t, "", check(render.Transition{Current: plane, Next: worker}), "demoting one that has left")
	expectFindings(t, "", check(render.Transition{Current: worker, Next: plane, Joined: true}), "promoting")

	foreign := testconfig.Node(t, machine.TypeWorker, "machine: {ca: {crt: "+b64(newCA(t).Crt)+"}}")
	expectFindings(t, `refused machine.ca: `, check(render.Transition{Current: plane, Next: foreign}), "another cluster's worker")
	moved := testconfig.Node(t, machine.TypeWorker, "cluster: {network: {podSubnets: [10.32.0.0/16]}}")
	expectFindings(t, `refused cluster.network.podSubnets: .*talosctl reset`, check(render.Transition{Current: worker, Next: moved, Joined: true}), "a worker's subnet")
}

func TestAnIrreversibleChangeCannotBeTried(t *testing.T) {
	stored := testconfig.Node(t, machine.TypeControlPlane)
	for patch, want := range map[string]string{
		"cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.7.0'}}":     `refused cluster.etcd.image: .*cannot be tried`,
		"cluster: {aescbcEncryptionSecret: AAAAAAAAAAAAAAAAAAAAAA==}": `refused cluster.aescbcEncryptionSecret: .*cannot be tried`,
		"cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.6.1'}}":     "",
	} {
		var findings config.Findings
		render.CheckReversible(stored, testconfig.Node(t, machine.TypeControlPlane, patch), &findings)
		expectFindings(t, want, findings, patch)
	}
}

func TestACAChangesOnlyOneStepOfARotationAtATime(t *testing.T) {
	next := newCA(t)
	for section, old := range map[string]*talosx509.PEMEncodedCertificateAndKey{"machine": testconfig.Secrets(t).Certs.OS, "cluster": testconfig.Secrets(t).Certs.K8s} {
		for typ, issuer := range map[machine.Type]string{machine.TypeControlPlane: pair(next), machine.TypeWorker: "{crt: " + b64(next.Crt) + "}"} {
			steps := []render.Node{
				testconfig.Node(t, typ),
				testconfig.Node(t, typ, fmt.Sprintf("%s: {acceptedCAs: [{crt: %s}]}", section, b64(next.Crt))),
				testconfig.Node(t, typ, fmt.Sprintf("%s: {ca: %s, acceptedCAs: [{crt: %s}]}", section, issuer, b64(old.Crt))),
				testconfig.Node(t, typ, fmt.Sprintf("%s: {ca: %s}", section, issuer)),
			}
			for from := range steps {
				for to := range steps {
					want := ""
					if to > from+1 || from > to+1 {
						want = "refused " + section + `\.(ca|acceptedCAs): .*rotate-ca`
					}
					expectFindings(t, want, check(render.Transition{Current: steps[from], Next: steps[to], Joined: true}), fmt.Sprintf("%s of a %s, step %d to %d", section, typ, from, to))
				}
			}
		}
	}
}

func TestARenewedCAIsTheSameCA(t *testing.T) {
	old := testconfig.Secrets(t).Certs.Etcd
	template, err := pki.ParseCertificate(old.Crt)
	require.NoError(t, err)
	key, err := pki.ParseKey(old.Key)
	require.NoError(t, err)
	template.NotAfter = template.NotAfter.Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)

	renewed := &talosx509.PEMEncodedCertificateAndKey{Crt: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), Key: old.Key}
	next := testconfig.Node(t, machine.TypeControlPlane, "cluster: {etcd: {ca: "+pair(renewed)+"}}")
	assert.Empty(t, check(render.Transition{Current: testconfig.Node(t, machine.TypeControlPlane), Next: next, Joined: true}))
}

func TestTokensThatStopWorkingAreWarnedOf(t *testing.T) {
	const (
		old   = "https://198.51.100.10:6443"
		moved = "controlPlane: {endpoint: 'https://api.example.org:6443'}, "
	)
	for patch, want := range map[string]string{
		moved: `warned cluster.controlPlane.endpoint: .*set service-account-issuer to ` + old + " in",
		moved + "apiServer: {extraArgs: {service-account-issuer: '" + old + "'}}":                                   "",
		moved + "apiServer: {extraArgs: {service-account-issuer: ['https://api.example.org:6443', '" + old + "']}}": "",
		moved + "apiServer: {extraArgs: {service-account-issuer: '" + old + "', api-audiences: vault}}":             `^warned .*set api-audiences to ` + old + ",vault in",
		"apiServer: {extraArgs: {api-audiences: vault}}":                                                            `^warned cluster.apiServer.extraArgs.api-audiences: `,
		"apiServer: {extraArgs: {api-audiences: 'vault," + old + "'}}":                                              "",
	} {
		next := testconfig.Node(t, machine.TypeControlPlane, "cluster: {"+patch+"}")
		expectFindings(t, want, check(render.Transition{Current: testconfig.Node(t, machine.TypeControlPlane), Next: next, Joined: true}), patch)
	}
}

func TestRangesLeaveTheNodeItsAddresses(t *testing.T) {
	host := testconfig.Host()
	host.Addresses, host.Gateways = append(host.Addresses, netip.MustParseAddr("172.20.0.4")), []netip.Addr{netip.MustParseAddr("198.51.100.1")}
	host.Nameservers = []netip.Addr{netip.MustParseAddr("172.21.0.53"), netip.MustParseAddr("10.96.0.10")}
	others := []render.Dependency{{Address: netip.MustParseAddr("172.22.0.9"), Role: "a peer"}}
	vip := func(address string) string {
		return "{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: '" + address + "', link: eth0}"
	}
	for patch, want := range map[string]string{
		"cluster: {network: {serviceSubnets: [172.20.0.0/20]}}":                        `^refused cluster.network.serviceSubnets\[0\]: 172.20.0.0/20 takes 172.20.0.4, which is this node's own address; choose.*\n$`,
		"cluster: {network: {serviceSubnets: [10.96.0.0/12, '2001:db8::/112']}}":       `refused cluster.network.serviceSubnets\[1\]: .*2001:db8::10`,
		"cluster: {network: {podSubnets: [172.20.0.0/16], cni: {name: none}}}":         `refused cluster.network.podSubnets\[0\]: .*own address`,
		"cluster: {network: {podSubnets: [172.21.0.0/16]}}":                            `172.21.0.53, which is a DNS server`,
		"cluster: {network: {podSubnets: [172.22.0.0/16]}}":                            `172.22.0.9, which is a peer`,
		"cluster: {network: {serviceSubnets: [127.0.0.0/16]}}":                         `loopback`,
		"cluster: {network: {podSubnets: [169.254.0.0/16]}}":                           `link-local`,
		"cluster: {controlPlane: {endpoint: 'https://10.100.0.1:6443'}}":               `serviceSubnets\[0\]: .*10.100.0.1, which is the cluster's endpoint`,
		"cluster: {apiServer: {extraArgs: {service-cluster-ip-range: 172.20.0.0/16}}}": `extraArgs.service-cluster-ip-range: .*own address`,
		"cluster: {controllerManager: {extraArgs: {cluster-cidr: 172.16.0.0/12}}}":     `extraArgs.cluster-cidr: .*own address`,
		"cluster: {inlineManifests: [{name: more, contents: '{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [172.20.0.0/24]}}'}]}": `inlineManifests\[0\]: .*own address`,
		"machine: {network: {interfaces: [{interface: eth0, vip: {ip: 198.51.100.10}}]}}":                                                                                       `machine.network.interfaces\[0\].vip.ip: .*own address`,
		vip("198.51.100.1"): `Layer2VIPConfig.name: .*gateway`,
		vip("172.22.0.9"):   `Layer2VIPConfig.name: .*a peer`,
		vip("10.244.3.3"):   `podSubnets\[0\]: .*a virtual IP`,

		vip("198.51.100.100"): "",
		"cluster: {network: {podSubnets: [172.22.0.0/16], cni: {name: none}}}": "",
	} {
		cfg, plan, findings := render.Load(testconfig.Text(t, machine.TypeControlPlane, patch), host)
		if findings = findings.Refusals(); cfg != nil {
			render.CheckAddresses(nil, render.Node{Model: cfg.Model, Host: host}, plan, others, &findings)
		}
		expectFindings(t, want, findings, patch)
	}
}

func TestTheNodeWithASharedAddressAcceptsOtherChanges(t *testing.T) {
	const shared = "machine: {network: {interfaces: [{interface: eth0, vip: {ip: 198.51.100.100}}]}}"
	current, next := testconfig.Node(t, machine.TypeControlPlane, shared), testconfig.Node(t, machine.TypeControlPlane, shared, "machine: {nodeLabels: {a: b}}")
	current.Host.Addresses = append(current.Host.Addresses, netip.MustParseAddr("198.51.100.100"))
	next.Host = current.Host
	var findings config.Findings
	render.CheckAddresses(&current, next, &render.Plan{}, nil, &findings)
	assert.Empty(t, findings)
}
