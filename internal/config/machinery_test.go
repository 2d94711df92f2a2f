package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestMachinerysRefusalsNameFieldLineAndRemedy(t *testing.T) {
	const doc = "apiVersion: v1alpha1\nkind: "
	for _, test := range []struct {
		worker bool
		// patch is applied, and documents are added to the text.
		patch, documents string
		// replace edits the text, for what a patch cannot carry.
		replace [2]string
		// at and otherAt are in the lines that the refusal gives.
		field, at, other, otherAt, remedy string
	}{
		{
			patch: "machine: {network: {hostname: beta}}",
			field: "machine.network.hostname", at: "beta", other: "HostnameConfig", otherAt: "apiVersion",
			remedy: "remove machine.network.hostname; or, to keep its value, remove the HostnameConfig document, as the patch '{apiVersion: v1alpha1, kind: HostnameConfig, $patch: delete}' does",
		},
		{
			patch: "machine: {network: {nameservers: [192.0.2.53]}}", documents: doc + "ResolverConfig\nnameservers: [{address: 192.0.2.54}]",
			field: "machine.network.nameservers[0]", at: "192.0.2.53", other: "ResolverConfig", otherAt: "apiVersion", remedy: "remove the ResolverConfig document",
		},
		{patch: "machine: {nodeLabels: {good: a, 'not good': b}}", field: "machine.nodeLabels.not good", at: "not good", remedy: "correct it, or remove it"},
		{patch: "machine: {nodeTaints: {gpu: 'yes:Never'}}", field: "machine.nodeTaints.gpu", at: "Never", remedy: "correct it"},
		{patch: "machine: {kubelet: {extraConfig: {port: 1}}}", field: "machine.kubelet.extraConfig.port", at: "port: 1", remedy: "remove it"},
		{patch: "cluster: {network: {dnsDomain: 'a b'}}", field: "cluster.network.dnsDomain", at: "a b", remedy: "correct it"},
		{patch: "cluster: {network: {cni: {name: calico}}}", field: "cluster.network.cni", at: "cni", remedy: "correct it"},
		{patch: "cluster: {controlPlane: {endpoint: 'https://a:99999'}}", field: "cluster.controlPlane.endpoint", at: "99999", remedy: "correct it"},
		{
			patch: "machine: {kubelet: {extraConfig: {since: SINCE}}}", replace: [2]string{"SINCE", "2024-01-01"},
			field: "machine.kubelet.extraConfig.since", at: "2024-01-01", remedy: "needs quotes",
		},
		{patch: "persist: false", field: "persist", at: "persist", remedy: "remove it"},
		{
			patch: "cluster: {etcd: {subnet: 192.0.2.0/24, advertisedSubnets: [198.51.100.0/24]}}",
			field: "cluster.etcd.subnet", at: "192.0.2.0", other: "cluster.etcd.advertisedSubnets[0]", otherAt: "198.51.100.0", remedy: "one of the two",
		},
		{
			patch: "{machine: {network: {kubespan: {enabled: true}}}, cluster: {discovery: {enabled: false}}}",
			field: "cluster.discovery", at: "discovery", other: "machine.network.kubespan.enabled", otherAt: "enabled: true", remedy: "set the first, or remove the second",
		},
		{worker: true, patch: "cluster: {etcd: {extraArgs: {a: b}}}", field: "cluster.etcd", at: "etcd", remedy: "remove it"},
		{
			worker: true, patch: "machine: {network: {interfaces: [{interface: eth0}, {interface: eth1, vip: {ip: 192.0.2.9}}]}}",
			field: "machine.network.interfaces[1].vip", at: "vip", remedy: "remove it",
		},
		{
			documents: doc + "Layer2VIPConfig\nname: 192.0.2.9\nlink: eth0\n---\n" + doc + "Layer2VIPConfig\nname: shared\nlink: eth0",
			field:     "Layer2VIPConfig.name", at: "shared", remedy: "correct it",
		},
		{documents: doc + "HostnameConfig\nhostname: beta", field: "HostnameConfig", at: "apiVersion", other: "HostnameConfig", otherAt: "apiVersion", remedy: "join the two"},
		{documents: "machine: {type: worker}", field: "the main document", at: "worker", other: "the main document", otherAt: "version", remedy: "join the two"},
		{
			documents: doc + "LinkConfig\nname: eth0\n---\n" + doc + "DummyLinkConfig\nname: eth0",
			field:     "LinkConfig", at: "apiVersion", other: "DummyLinkConfig", otherAt: "apiVersion", remedy: "remove one",
		},
	} {
		typ, patches := machine.TypeControlPlane, []string{}
		if test.worker {
			typ = machine.TypeWorker
		}
		if test.patch != "" {
			patches = append(patches, test.patch)
		}
		text := string(testconfig.Text(t, typ, patches...)) + "---\n" + test.documents
		text = strings.Replace(text, test.replace[0], test.replace[1], 1)
		_, findings := config.Load([]byte(text))
		require.Error(t, findings.Err(), test)
		lines := append([]string{""}, strings.Split(text, "\n")...)
		got, about := findings.Refusals()[0], findings.Err().Error()
		assert.Equal(t, []string{test.field, test.other}, []string{got.Field, got.OtherField}, about)
		assert.Contains(t, lines[got.Line], test.at, about)
		assert.Contains(t, lines[got.OtherLine], test.otherAt, about)
		assert.Contains(t, got.Message, test.remedy)
	}
}

func TestThePatchThatARefusalGivesCuresIt(t *testing.T) {
	text := testconfig.Text(t, machine.TypeWorker, "machine: {network: {hostname: beta}}")
	_, findings := config.Load(text)
	require.Error(t, findings.Err())
	patched, err := config.Patch(text, []byte(strings.Split(findings.Refusals()[0].Message, "'")[1]))
	require.NoError(t, err)
	cfg, findings := config.Load(patched)
	require.NoError(t, findings.Err())
	assert.Equal(t, "beta", cfg.Model.Hostname)
}

func TestMachinerysRefusalsQuoteNoKey(t *testing.T) {
	_, findings := config.Load(testconfig.Text(t, machine.TypeWorker, "machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: aHVudGVyMg==}}]}}"))
	require.ErrorContains(t, findings.Err(), "wireguard.privateKey (line")
	assert.NotContains(t, findings.Err().Error(), "aHVudGVyMg")
}

func TestTheSearchForACauseIsBounded(t *testing.T) {
	var labels strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&labels, "l%d: a, ", i)
	}
	_, findings := config.Load(testconfig.Text(t, machine.TypeWorker, "machine: {nodeLabels: {"+labels.String()+"'z z': a}}"))
	require.Error(t, findings.Err())
	assert.Equal(t, "machine.nodeLabels", findings.Refusals()[0].Field)
}

func TestAPatchThatDoesNotApplyHasARemedy(t *testing.T) {
	for patch, want := range map[string]string{
		"machine:\n  nodeLabels:\n    rack:\u00a0a":         "no-break space",
		"[{op: add, path: /machine/nodeLabels, value: {}}]": "write the patch as a part of a config",
		"machine: {nodeLabels: {rack: {$patch: delete}}}":   "take that '$patch: delete' out",
	} {
		_, err := config.Patch(testconfig.Text(t, machine.TypeWorker), []byte(patch))
		assert.ErrorContains(t, err, want)
	}
}

func TestAnEmptyPatchChangesNothing(t *testing.T) {
	text := append([]byte("# The comment stays.\n"), testconfig.Text(t, machine.TypeWorker)...)
	for _, patch := range []string{"", " \n", "# to do\n", "---\n# a\n---\n", "\ufeff# a\r\n", "null", "{}", "[]"} {
		patched, err := config.Patch(text, []byte(patch))
		require.NoError(t, err, patch)
		assert.Equal(t, text, patched, patch)
	}

	patched, err := config.Patch(text, []byte("# a\n---\n# b\n---\nmachine: {nodeLabels: {rack: a}}\n---\n# c\n"))
	require.NoError(t, err)
	assert.Contains(t, string(patched), "rack: a")
}
