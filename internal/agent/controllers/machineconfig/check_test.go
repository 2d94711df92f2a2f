package machineconfig

import (
	"crypto/x509"
	"encoding/base64"
	"net/netip"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var everyMode = map[string]resources.ApplyRequest{
	"auto": {}, "staged": {When: resources.NextBoot}, "try": {When: resources.TryMode, Timeout: time.Minute}, "dry run": {DryRun: true},
}

func configured(t *testing.T, typ machine.Type, patches ...string) agent {
	a := start(t, t.TempDir(), "1")
	_, err := a.Apply(t.Context(), resources.ApplyRequest{Text: testconfig.Text(t, typ, patches...)})
	require.NoError(t, err)
	return a
}

func (a agent) expectRefused(text []byte, want string, senders ...resources.Sender) {
	a.t.Helper()
	before, err := Stored(a.store)
	require.NoError(a.t, err)
	for mode, request := range everyMode {
		request.Text, request.Senders = text, senders
		if _, err := a.Apply(a.t.Context(), request); assert.Error(a.t, err, mode) {
			assert.Regexp(a.t, want, err.Error(), mode)
		}
	}
	after, err := Stored(a.store)
	require.NoError(a.t, err)
	assert.Equal(a.t, before, after)
}

func TestAnEtcdMemberIsDemotedOnlyOnceItHasLeft(t *testing.T) {
	const refusal = `machine.type \(line \d+\): .*talosctl etcd leave`
	a, worker := configured(t, machine.TypeControlPlane), testconfig.Text(t, machine.TypeWorker)
	a.expectRefused(worker, refusal) // The etcd membership is not known yet.
	resources.EtcdMembership.Put(a.env, resources.Membership{Origin: &render.EtcdOrigin{}})
	a.expectRefused(worker, refusal)

	resources.EtcdMembership.Put(a.env, resources.Membership{})
	_, err := a.Apply(t.Context(), resources.ApplyRequest{Text: worker, DryRun: true})
	assert.NoError(t, err)
	_, err = a.Apply(t.Context(), resources.ApplyRequest{Text: worker, When: resources.NextBoot})
	assert.ErrorContains(t, err, "etcd leave", "it may join before its next boot")

	resources.EtcdMembership.Put(a.env, resources.Membership{Origin: &render.EtcdOrigin{}, Left: true})
	result, err := a.Apply(t.Context(), resources.ApplyRequest{Text: worker, DryRun: true})
	require.NoError(t, err)
	assert.Contains(t, result.Preview, "Would remove: etcd, kube-apiserver, kube-controller-manager, kube-scheduler")
	_, err = a.Apply(t.Context(), resources.ApplyRequest{Text: worker})
	assert.NoError(t, err)
}

func sender(t *testing.T, pair *talosx509.PEMEncodedCertificateAndKey) resources.Sender {
	ca, err := pki.ParseCA(pair)
	require.NoError(t, err)
	issued, err := ca.Issue(pki.Request{Client: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	certificate, err := pki.ParseCertificate(issued)
	require.NoError(t, err)
	return resources.Sender{Chain: []*x509.Certificate{certificate}}
}

func accepting(ca *talosx509.PEMEncodedCertificateAndKey) string {
	return "machine: {acceptedCAs: [{crt: " + base64.StdEncoding.EncodeToString(ca.Crt) + "}]}"
}

func TestASenderIsNotLockedOut(t *testing.T) {
	keys := testconfig.Secrets(t).Certs
	a, without := configured(t, machine.TypeWorker, accepting(keys.K8s)), testconfig.Text(t, machine.TypeWorker)
	stays, goes := sender(t, keys.OS), sender(t, keys.K8s)

	a.expectRefused(without, `machine.acceptedCAs .*your own certificate`, goes)
	a.expectRefused(without, `machine.acceptedCAs .*your own certificate`, goes, stays)
	a.expectRefused(without, `machine.acceptedCAs .*forwarded this call`, stays, goes)
	// A client that the target did not accept before, only the forwarding node, is not locked out
	// by this config.
	_, err := a.Apply(t.Context(), resources.ApplyRequest{Text: without, Senders: []resources.Sender{sender(t, keys.Etcd), stays}})
	assert.NoError(t, err)
}

func TestTryModeIsNoStepOfARotation(t *testing.T) {
	keys := testconfig.Secrets(t).Certs
	a := configured(t, machine.TypeWorker)
	_, err := a.Apply(t.Context(), resources.ApplyRequest{Text: testconfig.Text(t, machine.TypeWorker, accepting(keys.K8s)), When: resources.TryMode, Timeout: time.Hour})
	require.NoError(t, err)
	a.expectRefused(testconfig.Text(t, machine.TypeWorker, accepting(keys.OS), "machine: {ca: {crt: "+base64.StdEncoding.EncodeToString(keys.K8s.Crt)+"}}"), `machine.ca \(line`)
}

func TestTheAddressesOfPeersAndOfTheClientAreKept(t *testing.T) {
	a := configured(t, machine.TypeControlPlane)
	resources.Members.ID("node-2").Put(a.env, cluster.MemberSpec{Addresses: []netip.Addr{netip.MustParseAddr("198.51.100.11")}})
	sharing := func(address string) []byte {
		return testconfig.Text(t, machine.TypeControlPlane, "{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: "+address+", link: eth0}")
	}
	a.expectRefused(sharing("198.51.100.11"), `Layer2VIPConfig.name \(line \d+\): .*the node node-2`)
	a.expectRefused(sharing("198.51.100.99"), `you are calling from`, resources.Sender{Address: netip.MustParseAddr("198.51.100.99")})
}

func TestAFirstConfigLeavesTheNodeItsAddress(t *testing.T) {
	start(t, t.TempDir(), "1").expectRefused(testconfig.Text(t, machine.TypeWorker, "cluster: {network: {serviceSubnets: [198.51.0.0/16]}}"),
		`serviceSubnets\[0\] \(line \d+\): 198.51.0.0/16 takes 198.51.100.10`)
}
