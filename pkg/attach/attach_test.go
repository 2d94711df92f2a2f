package attach_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/attach"
)

const deleted = `"2026-01-01T00:00:00Z"`

func TestEveryShapeGivesTheSameCluster(t *testing.T) {
	for _, version := range []string{"v1alpha3", "v1beta1", "v1beta2"} {
		for _, sidero := range []bool{true, false} {
			f := newFixture(t, version, sidero)
			sameName, sameNamespace := f.Cluster, f.Cluster
			sameName.Namespace, sameNamespace.Name, sameName.Sidero, sameNamespace.Sidero = "other", "other", false, false
			f.objects = append(append(f.objects, sameName.Objects()...), sameNamespace.Objects()...)
			f.options.TalosEndpoints = nil // No call is made.

			c := f.mustOpen()
			assert.Equal(t, "[192.0.2.1 192.0.2.2] [192.0.2.11 2001:db8::12]", fmt.Sprint(c.ControlPlanes, c.Workers))
			assert.Equal(t, f.ControlPlanes, c.Talos.GetEndpoints())
			assert.NotContains(t, string(c.Talosconfig), "stale.invalid")
			assert.Empty(t, c.Warnings)
		}
	}
}

func TestWhatIsMissingIsNamedWithItsObjectAndField(t *testing.T) {
	for _, test := range []struct {
		sidero                     bool
		object, field, value, want string
	}{
		{false, "Cluster/", "", "", "Cluster team/prod does not exist"},
		{false, "Cluster/", "spec", "{topology: {version: v1.34.3}}", "Cluster team/prod: spec.controlPlaneRef is not set"},
		{false, "Cluster/", "spec.controlPlaneRef.kind", "null", "Cluster team/prod: spec.controlPlaneRef lacks a kind"},
		{false, "Cluster/", "spec.controlPlaneRef.kind", "Other", "spec.controlPlaneRef: the management cluster does not serve Other.controlplane"},
		{false, "TalosControlPlane/", "", "", "Cluster team/prod: spec.controlPlaneRef: TalosControlPlane team/generated-x7k2p does not exist"},
		{false, "Machine/cp", "", "", "Cluster team/prod has no Machine with the labels"},
		{false, "Machine/cp", "status.phase", "Pending", `Machine team/cp-1: status.phase is "Pending"`},
		{false, "Machine/cp", "status.addresses", "[{type: InternalIP, address: 127.0.0.1}]", "Machine team/cp-0: status.addresses has no usable IP address"},
		{false, "Secret/prod-talosconfig", "", "", "Secret team/prod-talosconfig, for data.talosconfig, does not exist"},
		{false, "Secret/prod-talosconfig", "data", "{}", "Secret team/prod-talosconfig: data.talosconfig is not set"},
		{false, "Secret/prod-kubeconfig", "", "", "Secret team/prod-kubeconfig, for data.value, does not exist; and ask the Talos API"},
		{false, "Secret/prod-kubeconfig", "data", "{}", "Secret team/prod-kubeconfig: data.value is not set"},
		{true, "Machine/", "spec.bootstrap", "{}", "Machine team/cp-0: spec.bootstrap.configRef is not set"},
		{true, "TalosConfig/", "", "", "Machine team/cp-0: spec.bootstrap.configRef: TalosConfig team/cp-0 does not exist"},
		{true, "TalosConfig/", "status", "{}", "TalosConfig team/cp-0: status.talosConfig is not set"},
		{true, "Machine/", "spec.infrastructureRef", "null", "Machine team/cp-0: spec.infrastructureRef is not set"},
		{true, "MetalMachine/", "", "", "Machine team/cp-0: spec.infrastructureRef: MetalMachine team/cp-0 does not exist"},
		{true, "MetalMachine/", "spec", "{}", "MetalMachine team/cp-0 is bound to no Server: spec.serverRef is not set"},
		{true, "MetalMachine/", "metadata.deletionTimestamp", deleted, "MetalMachine team/cp-0 is being deleted"},
		{true, "Server/", "", "", "MetalMachine team/cp-0: spec.serverRef: Server uuid-cp-0 does not exist"},
		{true, "Server/", "status", "{}", "Server uuid-cp-0: status.addresses has no usable IP address"},
	} {
		f := newFixture(t, "v1beta2", test.sidero)
		f.set(test.object, test.field, test.value)
		_, err := f.open()
		assert.ErrorContains(t, err, test.want)
		assert.ErrorIs(t, err, attach.ErrIncomplete, test.want)
	}
}

func TestBadCredentialsAreNotWaitedFor(t *testing.T) {
	for text, want := range map[string]string{
		`"context: gone"`: `context "gone" is not among`, `"contexts: {a: null}"`: "contexts.a is empty", `"[secret"`: "it is not a talosconfig",
	} {
		f := newFixture(t, "v1beta1", true)
		f.options.Wait = true
		f.set("TalosConfig/", "status.talosConfig", text)
		_, err := f.open()
		assert.ErrorContains(t, err, "TalosConfig team/cp-0: status.talosConfig: "+want)

		f.options.Talosconfig = f.Talosconfig
		f.mustOpen()
	}
}

func TestAClusterNeedsNoControlPlaneObject(t *testing.T) {
	f := newFixture(t, "v1beta2", false)
	f.set("Cluster/", "spec.controlPlaneRef", "null")
	c := f.mustOpen()
	assert.Equal(t, "[192.0.2.1 192.0.2.2]", fmt.Sprint(c.ControlPlanes))
	assert.Empty(t, c.Warnings)
}

func TestWaitRetriesUntilAReferenceIsSet(t *testing.T) {
	f := newFixture(t, "v1beta2", false)
	f.set("Cluster/", "spec.controlPlaneRef.name", "null")
	f.options.Wait, f.options.Progress = true, func(string) { f.set("Cluster/", "spec.controlPlaneRef.name", "generated-x7k2p") }
	f.mustOpen()
}

func TestMinimalPermissionsAreEnough(t *testing.T) {
	f := newFixture(t, "v1beta2", false)
	f.forbidden = []string{"taloscontrolplanes", "machinedeployments"}
	f.set("Cluster/", "spec.paused", "true")
	assert.Equal(t, []string{"Cluster team/prod is paused, so its status may be stale"}, f.mustOpen().Warnings)
}

func TestOneAddressIsChosenForEachMachine(t *testing.T) {
	internal := func(addresses ...string) (list string) {
		for _, address := range addresses {
			list += fmt.Sprintf("{type: InternalIP, address: %q},", address)
		}
		return list
	}
	for name, test := range map[string]struct {
		machine string
		node    []string
		ipv6    bool
		want    string
	}{
		"internal before external":            {machine: "{type: ExternalIP, address: 203.0.113.1}," + internal("10.0.0.1"), want: "10.0.0.1"},
		"no loopback or link-local":           {machine: internal("127.0.0.1", "fe80::1", "169.254.1.1", "2001:DB8::1"), want: "2001:db8::1"},
		"one that the Node reports":           {machine: internal("10.0.0.1", "10.0.0.2"), node: []string{"10.0.0.2"}, want: "10.0.0.2"},
		"IPv4 by default":                     {machine: internal("2001:db8::1", "10.0.0.1"), want: "10.0.0.1"},
		"IPv6 on request":                     {machine: internal("10.0.0.1", "2001:db8::1"), ipv6: true, want: "2001:db8::1"},
		"not the virtual address":             {machine: internal("192.0.2.1", "10.0.0.1"), want: "10.0.0.1"},
		"the Node's, for a virtual address":   {machine: internal("192.0.2.1"), node: []string{"10.0.0.3"}, want: "10.0.0.3"},
		"the endpoint, if it is the Node's":   {machine: internal("10.0.0.1", "192.0.2.1"), node: []string{"192.0.2.1"}, want: "192.0.2.1"},
		"not one that another machine has":    {machine: internal("172.17.0.1", "10.0.0.1"), want: "10.0.0.1"},
		"the Node's, if there is none at all": {node: []string{"10.0.0.3"}, want: "10.0.0.3"},
	} {
		f := newFixture(t, "v1beta2", false)
		f.options.PreferIPv6 = test.ipv6
		f.set("Machine/cp-0", "status", "{phase: Provisioned, nodeRef: {name: node}, addresses: ["+test.machine+"]}")
		f.set("Machine/cp-1", "status", "{phase: Updating, addresses: ["+internal("192.0.2.2", "172.17.0.1")+"]}")
		f.node("node", "", test.node...)
		assert.Equal(t, "["+test.want+" 192.0.2.2]", fmt.Sprint(f.mustOpen().ControlPlanes), name)
	}
}

func TestPoolsAddEachMemberOnce(t *testing.T) {
	for _, apiVersion := range []string{"cluster.x-k8s.io/v1alpha3", "exp.cluster.x-k8s.io/v1alpha3"} {
		f := newFixture(t, "v1alpha3", false)
		f.set("Machine/worker-0", "spec.providerID", "p://has-a-machine")
		f.objects = append(f.objects, f.Object(apiVersion, "MachinePool", "pool",
			"spec: {providerIDList: [p://has-a-machine, p://a, p://late]}\nstatus: {nodeRefs: [{name: a}, {name: b}, {name: w}]}"))
		f.node("w", "p://has-a-machine", "192.0.2.11")
		f.node("a", "p://a", "192.0.2.21")
		f.node("b", "", "192.0.2.22")

		c := f.mustOpen()
		assert.Equal(t, "[192.0.2.11 2001:db8::12 192.0.2.21 192.0.2.22]", fmt.Sprint(c.Workers))
		require.Len(t, c.Machines, 7)
		assert.Contains(t, c.Machines[5].LeftOut, "MachinePool team/pool: spec.providerIDList has p://late")
	}
}
