// Package capitest describes a cluster in Cluster API objects, for tests. The
// objects are valid under the upstream CRDs of their version.
package capitest

import (
	"encoding/base64"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// The providers' API versions.
const (
	Infrastructure = "infrastructure.cluster.x-k8s.io/v1alpha3"
	controlPlane   = "controlplane.cluster.x-k8s.io/v1alpha3"
	bootstrap      = "bootstrap.cluster.x-k8s.io/v1alpha3"
	metal          = "metal.sidero.dev/v1alpha2"
)

// Cluster has the Machines cp-0, cp-1, ... and worker-0, worker-1, ...
type Cluster struct {
	// Version is that of Cluster API itself.
	Version, Namespace, Name string
	ControlPlanes, Workers   []string
	Talosconfig, Kubeconfig  []byte
	// Sidero keeps the talosconfig in a status and has no Secrets; control planes'
	// addresses are only on Servers, and workers' on ServerBindings. Otherwise
	// there are the two Secrets, and addresses are on the Machines.
	Sidero bool
}

// Objects returns the cluster's objects, statuses included.
func (c Cluster) Objects() []*unstructured.Unstructured {
	objects := []*unstructured.Unstructured{
		c.Object(c.Core(), "Cluster", c.Name, `spec: {controlPlaneRef: %s, controlPlaneEndpoint: {host: %q, port: 6443}}`,
			c.ref(controlPlane, "TalosControlPlane", "generated-x7k2p"), c.ControlPlanes[0]),
		c.Object(controlPlane, "TalosControlPlane", "generated-x7k2p",
			`spec: {replicas: %d, version: v1.34.3, infrastructureTemplate: {name: t}, controlPlaneConfig: {controlplane: {generateType: controlplane}}}`, len(c.ControlPlanes)),
	}
	for i, address := range c.ControlPlanes {
		objects = append(objects, c.machine(fmt.Sprint("cp-", i), address, true)...)
	}
	for i, address := range c.Workers {
		name := fmt.Sprint("worker-", i)
		objects = append(append(objects, c.machine(name, address, false)...), c.Object(c.Core(), "MachineDeployment", name,
			`spec: {clusterName: %s, replicas: 1, selector: {matchLabels: {a: b}}, template: {spec: %s}}`, c.Name, c.machineSpec(name)))
	}
	if !c.Sidero {
		objects = append(objects,
			c.Object("v1", "Secret", c.Name+"-talosconfig", `data: {talosconfig: %q}`, base64.StdEncoding.EncodeToString(c.Talosconfig)),
			c.Object("v1", "Secret", c.Name+"-kubeconfig", `data: {value: %q}`, base64.StdEncoding.EncodeToString(c.Kubeconfig)))
	}
	return objects
}

// Core returns the API version of Cluster API's own kinds.
func (c Cluster) Core() string { return "cluster.x-k8s.io/" + c.Version }

func (c Cluster) machineSpec(name string) string {
	kind := "HostMachine"
	if c.Sidero {
		kind = "MetalMachine"
	}
	return fmt.Sprintf(`{clusterName: %s, bootstrap: {configRef: %s}, infrastructureRef: %s}`,
		c.Name, c.ref(bootstrap, "TalosConfig", name), c.ref(Infrastructure, kind, name))
}

func (c Cluster) machine(name, address string, isControlPlane bool) []*unstructured.Unstructured {
	addresses := fmt.Sprintf(`addresses: [{type: Hostname, address: %s}, {type: InternalIP, address: %q}]`, name, address)
	onMachine := addresses
	if c.Sidero {
		onMachine = ""
	}
	machine := c.Object(c.Core(), "Machine", name, "spec: %s\nstatus: {phase: Running, %s}", c.machineSpec(name), onMachine)
	if isControlPlane {
		machine.SetLabels(map[string]string{"cluster.x-k8s.io/cluster-name": c.Name, "cluster.x-k8s.io/control-plane": ""})
	}
	if !c.Sidero {
		return []*unstructured.Unstructured{machine}
	}

	onServer, onBinding := addresses, ""
	if !isControlPlane {
		onServer, onBinding = `addresses: [{type: InternalIP, address: 192.0.2.250}]`, fmt.Sprintf("addresses: [%q]", address)
	}
	server := c.Object(metal, "Server", "uuid-"+name, "spec: {accepted: true}\nstatus: {%s}", onServer)
	binding := c.Object(Infrastructure, "ServerBinding", "uuid-"+name, `spec: {metalMachineRef: {name: %s}, %s}`, name, onBinding)
	server.SetNamespace("")
	binding.SetNamespace("")
	return []*unstructured.Unstructured{
		machine, server, binding,
		c.Object(Infrastructure, "MetalMachine", name, `spec: {serverRef: {kind: Server, name: uuid-%s}}`, name),
		c.Object(bootstrap, "TalosConfig", name, "spec: {generateType: none}\nstatus: {talosConfig: %q}", c.Talosconfig),
	}
}

func (c Cluster) ref(apiVersion, kind, name string) string {
	if group, _, _ := strings.Cut(apiVersion, "/"); c.Version == "v1beta2" {
		return fmt.Sprintf("{apiGroup: %s, kind: %s, name: %s}", group, kind, name)
	}
	return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, namespace: %s}", apiVersion, kind, name, c.Namespace)
}

// Object makes an object of the cluster from the YAML of its body. It panics on bad YAML.
func (c Cluster) Object(apiVersion, kind, name, format string, args ...any) *unstructured.Unstructured {
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "apiVersion: %s\nkind: %s\n%s", apiVersion, kind, fmt.Sprintf(format, args...)))
	object := &unstructured.Unstructured{}
	if err == nil {
		err = object.UnmarshalJSON(text)
	}
	if err != nil {
		panic(err)
	}
	object.SetName(name)
	object.SetNamespace(c.Namespace)
	object.SetLabels(map[string]string{"cluster.x-k8s.io/cluster-name": c.Name})
	return object
}

// Plural returns the resource name of an object's kind.
func Plural(object *unstructured.Unstructured) string { return strings.ToLower(object.GetKind()) + "s" }
