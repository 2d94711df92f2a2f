package config

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/pki"
)

func (r reader) controlPlane() *ControlPlane {
	cluster, raw := r.Cluster(), r.raw.ClusterConfig
	model := &ControlPlane{
		AggregatorCA:      r.issuer("cluster.aggregatorCA", cluster.AggregatorCA()),
		ServiceAccountKey: cluster.ServiceAccount(),
		Encryption:        r.encryption(),
		AdminCertLifetime: cluster.AdminKubeconfig().CertLifetime(),
		AllowScheduling:   cluster.ScheduleOnControlPlanes(),

		APIServer:         r.component("cluster.apiServer", orZero(raw.APIServerConfig).ContainerImage, cluster.APIServer()),
		ControllerManager: r.component("cluster.controllerManager", orZero(raw.ControllerManagerConfig).ContainerImage, cluster.ControllerManager()),
		Scheduler:         r.component("cluster.scheduler", orZero(raw.SchedulerConfig).ContainerImage, cluster.Scheduler()),
		AuditPolicy:       cluster.APIServer().AuditPolicy(),
		Authorizers:       r.authorizers(),
		SchedulerConfig:   cluster.Scheduler().Config(),

		Etcd: Etcd{
			Image:      r.image("cluster.etcd.image", orZero(raw.EtcdConfig).ContainerImage),
			CA:         r.issuer("cluster.etcd.ca", cluster.Etcd().CA()),
			ExtraArgs:  cluster.Etcd().ExtraArgs(),
			Advertised: r.subnetFilter("cluster.etcd.advertisedSubnets", cluster.Etcd().AdvertisedSubnets()),
			Listen:     r.subnetFilter("cluster.etcd.listenSubnets", cluster.Etcd().ListenSubnets()),
		},
		Proxy: Proxy{
			Disabled:  !cluster.Proxy().Enabled(),
			Image:     r.image("cluster.proxy.image", orZero(raw.ProxyConfig).ContainerImage),
			Mode:      cluster.Proxy().Mode(),
			ExtraArgs: cluster.Proxy().ExtraArgs(),
		},
		CoreDNS: CoreDNS{
			Disabled: !cluster.CoreDNS().Enabled(),
			Image:    r.image("cluster.coreDNS.image", orZero(raw.CoreDNSConfig).CoreDNSImage),
		},
		Manifests: r.manifests(),
		VIPs:      r.vips(),
	}
	if access := r.Machine().Features().KubernetesTalosAPIAccess(); access.Enabled() {
		model.APIAccess = &APIAccess{Roles: access.AllowedRoles(), Namespaces: access.AllowedKubernetesNamespaces()}
	}
	model.ControllerManager.Disabled = r.Machine().Controlplane().ControllerManager().Disabled()
	model.Scheduler.Disabled = r.Machine().Controlplane().Scheduler().Disabled()

	for _, plugin := range cluster.APIServer().AdmissionControl() {
		model.Admission = append(model.Admission, k8s.AdmissionPluginSpec{Name: plugin.Name(), Configuration: plugin.Configuration()})
	}

	if _, err := pki.ParseKey(orZero(model.ServiceAccountKey).Key); err != nil {
		r.Refuse("cluster.serviceAccount", "%v", err)
	}
	if model.AdminCertLifetime < 0 {
		r.Refuse("cluster.adminKubeconfig.certLifetime", "must be positive")
	}
	return model
}

// encryption returns the old keys as an EncryptionConfiguration. It uses Talos's names for them:
// the name is stored with every Secret, so Thole and Talos can read each other's etcd snapshots.
func (r reader) encryption() Object {
	var providers []any
	add := func(provider, name, key string, sizes ...int) {
		if key == "" {
			return
		}
		if decoded, err := base64.StdEncoding.DecodeString(key); err != nil || !slices.Contains(sizes, len(decoded)) {
			r.Refuse("cluster."+provider+"EncryptionSecret", "must be 32 random bytes in base64")
			return
		}
		providers = append(providers, Object{provider: Object{"keys": []any{Object{"name": name, "secret": key}}}})
	}
	secretbox, aescbc := r.Cluster().SecretboxEncryptionSecret(), r.Cluster().AESCBCEncryptionSecret()
	add("secretbox", "key2", secretbox, 32)
	add("aescbc", "key1", aescbc, 16, 24, 32)
	if secretbox == "" && aescbc == "" && first[*encryptionDocument](r) == nil {
		r.Warn("cluster.secretboxEncryptionSecret", "is not set, so Secrets are stored unencrypted")
	}
	if providers == nil {
		return nil
	}
	return Object{"resources": []any{Object{"resources": []any{"secrets"}, "providers": providers}}}
}

func (r reader) component(section, image string, source accessors.ControllerManager) Component {
	model := Component{
		Image:     r.image(section+".image", image),
		ExtraArgs: source.ExtraArgs(),
		Env:       source.Env(),
		Resources: resources(source.Resources()),
	}
	for _, volume := range source.ExtraVolumes() {
		model.Volumes = append(model.Volumes, k8s.ExtraVolume{Name: volume.Name(), HostPath: volume.HostPath(), MountPath: volume.MountPath(), ReadOnly: volume.ReadOnly()})
	}
	return model
}

func resources(given accessors.Resources) k8s.Resources {
	return k8s.Resources{
		Requests: quantities(given.CPURequests(), given.MemoryRequests()),
		Limits:   quantities(given.CPULimits(), given.MemoryLimits()),
	}
}

func quantities(cpu, memory string) map[string]string {
	given := map[string]string{"cpu": cpu, "memory": memory}
	maps.DeleteFunc(given, func(_, quantity string) bool { return quantity == "" })
	return given
}

// manifests returns the config's manifests, each with the priority that orders it among
// the built-in ones.
func (r reader) manifests() []Manifest {
	cluster := r.Cluster()
	var manifests []Manifest
	addURLs := func(field, priority string, urls []string, headers map[string]string) {
		for i, url := range urls {
			manifests = append(manifests, Manifest{
				ExtraManifest: k8s.ExtraManifest{Name: url, URL: url, Priority: priority, ExtraHeaders: headers},
				Field:         fmt.Sprintf("%s[%d]", field, i),
				HeadersField:  "cluster.extraManifestHeaders",
			})
		}
	}
	addURLs("cluster.network.cni.urls", "05", cluster.Network().CNI().URLs(), nil)
	addURLs("cluster.externalCloudProvider.manifests", "30", cluster.ExternalCloudProvider().ManifestURLs(), nil)
	addURLs("cluster.extraManifests", "99", cluster.ExtraManifestURLs(), cluster.ExtraManifestHeaderMap())
	manifests = append(manifests, r.externalManifests()...)
	for i, inline := range cluster.InlineManifests() {
		manifests = append(manifests, Manifest{
			ExtraManifest: k8s.ExtraManifest{Name: inline.Name(), Priority: "99", InlineManifest: inline.Contents()},
			Field:         fmt.Sprintf("cluster.inlineManifests[%d]", i),
		})
	}
	// It is applied first, so that no node starts a pod before it exists.
	if at := slices.IndexFunc(manifests, func(given Manifest) bool { return given.Name == NetworkPoliciesName }); at >= 0 {
		manifests[at].Priority = "00"
	} else if r.networkPolicies() {
		manifests = append(manifests, Manifest{
			ExtraManifest: k8s.ExtraManifest{Name: NetworkPoliciesName, Priority: "00", InlineManifest: NetworkPoliciesManifest},
			Field:         "cluster.network.cni.flannel.kubeNetworkPoliciesEnabled",
		})
	}
	return manifests
}
