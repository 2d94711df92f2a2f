package rollout

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

// Part is a group of config fields that is changed, and rolled back, as one.
type Part string

// The parts. One that configures a single program has that program's name.
const (
	Keys              Part = "keys"
	Host              Part = "host"
	Containerd        Part = render.ContainerdService
	Network           Part = "network"
	Hostname          Part = "hostname"
	Etcd              Part = render.EtcdService
	Kubelet           Part = render.KubeletService
	APIServer         Part = k8s.APIServerID
	ControllerManager Part = k8s.ControllerManagerID
	Scheduler         Part = k8s.SchedulerID
	Proxy             Part = "kube-proxy"
	CoreDNS           Part = "coredns"
	Manifests         Part = "manifests"
	StaticPods        Part = "static-pods"
)

// Parts lists each part after those that it may depend on. The parts of one config
// are changed in this order.
var Parts = []Part{Keys, Host, Containerd, Network, Hostname, Etcd, Kubelet, APIServer, ControllerManager, Scheduler, Proxy, CoreDNS, Manifests, StaticPods}

// delayedParts can harm a program that reads them only when it next starts.
var delayedParts = []Part{Host, Containerd}

// modelField is one field of a Model.
type modelField struct {
	// path names the field in the machine config.
	path string
	// value returns the field's value.
	value func() any
	// copyFrom sets the field to its value in the same field of another Model.
	copyFrom func(other modelField)
}

func field[T any](path string, pointer *T) modelField {
	return modelField{path: path, value: func() any { return *pointer }, copyFrom: func(other modelField) { *pointer = other.value().(T) }}
}

// fieldsOf returns the fields of a Model by part. A field that is in no part, such as a
// node label, cannot stop the node from working, and takes effect at once.
func fieldsOf(m *config.Model) map[Part][]modelField {
	parts := map[Part][]modelField{
		Keys: {field("cluster.ca", &m.Cluster.CA), field("cluster.acceptedCAs", &m.Cluster.AcceptedCAs), field("cluster.token", &m.Cluster.Token)},
		Host: {
			field("machine.sysctls", &m.HostChanges.Sysctls), field("machine.sysfs", &m.HostChanges.Sysfs),
			field("machine.kernel.modules", &m.HostChanges.Modules), field("machine.files", &m.HostChanges.Files),
		},
		Containerd: {
			field("machine.files", &m.Runtime.DropIns), field("machine.baseRuntimeSpecOverrides", &m.Runtime.BaseSpec),
			field("machine.registries", &m.Registries), field("machine.env", &m.Env), field("TrustedRootsConfig", &m.TrustedRoots),
		},
		Network: {
			field("cluster.network.cni", &m.Network.CNI), field("cluster.network.dnsDomain", &m.Network.DNSDomain),
			field("cluster.network.podSubnets", &m.Network.PodSubnets), field("cluster.network.serviceSubnets", &m.Network.ServiceSubnets),
			field("machine.features.kubePrism", &m.KubePrismPort), field("cluster.discovery", &m.Discovery),
			field("machine.network.kubespan", &m.KubeSpan), field("machine.kubelet.nodeIP", &m.Kubelet.NodeIP),
			field("cluster.externalCloudProvider", &m.Cluster.ExternalCloudProvider),
		},
		Hostname: {field("the host name", &m.Hostname), field("machine.kubelet.registerWithFQDN", &m.Kubelet.RegisterWithFQDN)},
		Kubelet: {
			field("machine.kubelet.image", &m.Kubelet.Image), field("machine.kubelet.clusterDNS", &m.Kubelet.ClusterDNS),
			field("machine.kubelet.extraArgs", &m.Kubelet.ExtraArgs), field("machine.kubelet.extraConfig", &m.Kubelet.ExtraConfig),
			field("machine.kubelet.defaultRuntimeSeccompProfileEnabled", &m.Kubelet.SeccompDefault),
			field("machine.kubelet.skipNodeRegistration", &m.Kubelet.SkipRegistration),
			field("machine.kubelet.disableManifestsDirectory", &m.Kubelet.NoManifestsFolder),
			field("machine.kubelet.credentialProviderConfig", &m.Kubelet.CredentialProvider),
			field("machine.seccompProfiles", &m.Kubelet.SeccompProfiles), field("the name servers", &m.Resolver),
		},
		StaticPods: {field("machine.pods", &m.Pods)},
	}
	endpoint := []modelField{
		field("cluster.controlPlane.endpoint", &m.Cluster.Endpoint), field("cluster.controlPlane.localAPIServerPort", &m.Cluster.LocalAPIServerPort),
	}
	cp := m.ControlPlane
	if cp == nil {
		parts[Network] = append(parts[Network], endpoint...)
		return parts
	}

	parts[Keys] = append(parts[Keys],
		field("cluster.aggregatorCA", &cp.AggregatorCA), field("cluster.serviceAccount", &cp.ServiceAccountKey), field("cluster.etcd.ca", &cp.Etcd.CA),
		field("the encryption keys", &cp.Encryption), field("the encryption keys", &cp.SecretboxKey), field("the encryption keys", &cp.AESCBCKey),
		field("the accepted aggregator CAs", &cp.AcceptedAggregatorCAs), field("the accepted service account keys", &cp.AcceptedAccountKeys))
	parts[Network] = append(parts[Network], field("the virtual IPs", &cp.VIPs))
	parts[Etcd] = []modelField{
		field("cluster.etcd.image", &cp.Etcd.Image), field("cluster.etcd.extraArgs", &cp.Etcd.ExtraArgs),
		field("cluster.etcd.advertisedSubnets", &cp.Etcd.Advertised), field("cluster.etcd.listenSubnets", &cp.Etcd.Listen),
	}
	parts[APIServer] = slices.Concat(componentFields("apiServer", &cp.APIServer), endpoint, []modelField{
		field("cluster.apiServer.certSANs", &m.Cluster.CertSANs), field("cluster.apiServer.admissionControl", &cp.Admission),
		field("cluster.apiServer.auditPolicy", &cp.AuditPolicy), field("cluster.apiServer.authorizationConfig", &cp.Authorizers),
		field("KubeAuthenticationConfig.configuration", &cp.Authentication), field("KubeAPIServerConfig.startupProbes", &cp.NoStartupProbe),
	})
	parts[ControllerManager] = componentFields("controllerManager", &cp.ControllerManager)
	parts[Scheduler] = append(componentFields("scheduler", &cp.Scheduler), field("cluster.scheduler.config", &cp.SchedulerConfig))
	parts[Proxy] = []modelField{
		field("cluster.proxy.disabled", &cp.Proxy.Disabled), field("cluster.proxy.image", &cp.Proxy.Image),
		field("cluster.proxy.mode", &cp.Proxy.Mode), field("cluster.proxy.extraArgs", &cp.Proxy.ExtraArgs),
		field("KubeProxyConfig.config", &cp.Proxy.Config), field("KubeProxyConfig.resources", &cp.Proxy.Resources),
	}
	parts[CoreDNS] = []modelField{field("cluster.coreDNS.disabled", &cp.CoreDNS.Disabled), field("cluster.coreDNS.image", &cp.CoreDNS.Image)}
	parts[Manifests] = []modelField{field("the manifests", &cp.Manifests)}
	return parts
}

func componentFields(section string, c *config.Component) []modelField {
	prefix := "cluster." + section + "."
	return []modelField{
		field("machine.controlPlane."+section+".disabled", &c.Disabled), field(prefix+"image", &c.Image), field(prefix+"extraArgs", &c.ExtraArgs),
		field(prefix+"extraVolumes", &c.Volumes), field(prefix+"env", &c.Env), field(prefix+"resources", &c.Resources),
	}
}

// mix returns a copy of a Model with some parts taken from other Models.
func mix(base *config.Model, sources map[Part]*config.Model) *config.Model {
	mixed := *base
	if base.ControlPlane != nil {
		mixed.ControlPlane = new(*base.ControlPlane)
	}
	targets := fieldsOf(&mixed)
	for part, source := range sources {
		// A part has other fields on the other machine type, or none.
		if from := fieldsOf(source)[part]; len(from) == len(targets[part]) {
			for i, target := range targets[part] {
				target.copyFrom(from[i])
			}
		}
	}
	return &mixed
}

// entries maps what a person would name in a part, such as a flag or a file, to a
// digest of its value. Values may be secret, and names are not.
type entries map[string]string

func entriesOf(fields []modelField) entries {
	all := entries{}
	add := func(name string, value any) {
		text, _ := yaml.Marshal(value) // A Model is served as YAML, so its fields encode.
		all[name] += fmt.Sprintf("%.12x", sha256.Sum256(text))
	}
	for _, one := range fields {
		switch value := one.value().(type) {
		case config.Args:
			for flag, values := range value {
				add("--"+flag, values)
			}
		case config.Object:
			for key, item := range value {
				add(one.path+"."+key, item)
			}
		case map[string]string:
			for key, item := range value {
				add(one.path+"."+key, item)
			}
		case []config.File:
			for _, file := range value {
				file.Field = ""
				add(file.Path, file)
			}
		case []config.Manifest:
			for _, manifest := range value {
				// The name of a manifest that is given by URL is that URL, which may contain a token.
				if manifest.URL != "" {
					add(manifest.Field, manifest.ExtraManifest)
				} else {
					add("manifest "+manifest.Name, manifest.ExtraManifest)
				}
			}
		default:
			add(one.path, value)
		}
	}
	return all
}

func (e entries) digest() string {
	// fmt prints a map in the order of its keys.
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", map[string]string(e))))
}

// changedSince returns the entries that differ from an earlier set. One that is gone has no digest.
func (e entries) changedSince(before entries) entries {
	changed := entries{}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(e))) {
		if before[name] != e[name] {
			changed[name] = e[name]
		}
	}
	return changed
}

// minorVersion returns the minor version of a part's program, or "" if it has none.
func minorVersion(m *config.Model, part Part) string {
	var image string
	switch cp := m.ControlPlane; {
	case part == Kubelet:
		image = m.Kubelet.Image
	case cp == nil:
		return ""
	case part == Etcd:
		return fmt.Sprint(render.EtcdVersion(cp.Etcd.Image).Minor())
	case part == APIServer:
		image = cp.APIServer.Image
	case part == ControllerManager:
		image = cp.ControllerManager.Image
	case part == Scheduler:
		image = cp.Scheduler.Image
	default:
		return ""
	}
	return fmt.Sprint(render.KubernetesVersion(image).Minor())
}
