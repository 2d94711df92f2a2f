package render

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tholepin/thole/internal/config"
)

// Manifest is a group of Kubernetes objects. Manifests are applied in the order
// of their IDs.
type Manifest struct {
	ID      string
	Objects []config.Object
}

// BootstrapConfig is what the built-in manifests are rendered from.
type BootstrapConfig struct {
	k8s.BootstrapManifestsConfigSpec
	// DNSServiceIPs keeps the order of the address families, which Talos's spec cannot express.
	DNSServiceIPs []string
	NodesReadAll  bool
	// ProxyFile is kube-proxy's configuration file, or nil if it has only flags.
	ProxyFile      []byte
	ProxyResources corev1.ResourceRequirements
}

// BootstrapConfig returns the spec of the built-in manifests, and the findings
// about all manifests that can be had without reading their contents.
func (n Node) BootstrapConfig() (BootstrapConfig, config.Findings) {
	var findings config.Findings
	n.checkManifestURLs(&findings)
	proxyArgs, proxyFile := n.proxySettings(&findings)
	bootstrap := BootstrapConfig{
		ProxyFile:      proxyFile,
		ProxyResources: n.proxyResources(&findings),
		DNSServiceIPs:  texts(n.dnsIPs()),
		NodesReadAll:   n.ReadsAllNodes(),
		BootstrapManifestsConfigSpec: k8s.BootstrapManifestsConfigSpec{
			Server:         n.podAPIServer(),
			ClusterDomain:  n.Network.DNSDomain,
			PodCIDRs:       texts(n.Network.PodSubnets),
			ProxyEnabled:   !n.ControlPlane.Proxy.Disabled,
			ProxyImage:     n.ControlPlane.Proxy.Image,
			ProxyArgs:      proxyArgs,
			CoreDNSEnabled: !n.ControlPlane.CoreDNS.Disabled,
			CoreDNSImage:   n.ControlPlane.CoreDNS.Image,
			FlannelEnabled: n.BuiltinPodNetwork(),
			CNIName:        n.Network.CNI,

			TalosAPIServiceEnabled: n.ControlPlane.APIAccess != nil,
		},
	}
	for _, addr := range n.dnsIPs() {
		if addr.Is4() {
			bootstrap.DNSServiceIP = addr.String()
		} else {
			bootstrap.DNSServiceIPv6 = addr.String()
		}
	}
	return bootstrap, findings
}

// BootstrapManifests renders what every cluster needs.
func BootstrapManifests(bootstrap BootstrapConfig, keys Secrets) []Manifest {
	bootstrappers, nodes := group("system:bootstrappers:nodes"), group("system:nodes")
	const csrRoles = "system:certificates.k8s.io:certificatesigningrequests:"

	manifests := []Manifest{
		manifest("00-kubelet-bootstrapping-token", &corev1.Secret{
			ObjectMeta: systemObject("bootstrap-token-" + keys.Kubernetes.BootstrapTokenID),
			Type:       corev1.SecretTypeBootstrapToken,
			Data: map[string][]byte{
				"token-id":                       []byte(keys.Kubernetes.BootstrapTokenID),
				"token-secret":                   []byte(keys.Kubernetes.BootstrapTokenSecret),
				"usage-bootstrap-authentication": []byte("true"),
				"auth-extra-groups":              []byte(bootstrappers.Name),
			},
		}),
		manifest("01-csr-approver-role-binding", binding("system-bootstrap-approve-node-client-csr", csrRoles+"nodeclient", bootstrappers)),
		manifest("01-csr-node-bootstrap", binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", bootstrappers, nodes)),
		manifest("01-csr-renewal-role-binding", binding("system-bootstrap-node-renewal", csrRoles+"selfnodeclient", nodes)),
	}
	manifests = append(manifests, cniAnnouncement(bootstrap.CNIName, nodes))
	if bootstrap.NodesReadAll {
		manifests = append(manifests, manifest("02-thole-node-reader", grant("thole:node-reader", nodes, readRule("", "nodes"))...))
	}
	if bootstrap.ProxyEnabled {
		manifests = append(manifests, kubeProxy(bootstrap))
	}
	if bootstrap.CoreDNSEnabled {
		manifests = append(manifests, coreDNS(bootstrap), dnsService(bootstrap))
	}
	manifests = append(manifests,
		inClusterKubeconfig(bootstrap),
		manifest("11-talos-node-rbac-template", grant("system:talos-nodes", nodes, readRule("discovery.k8s.io", "endpointslices"))...))
	if bootstrap.TalosAPIServiceEnabled {
		manifests = append(manifests, talosService(), talosAccountCRD())
	}
	return manifests
}

// The ConfigMap in kube-system, and its key, from which a worker learns its cluster's CNI.
const (
	CNIConfigMap = "thole-cni"
	CNIKey       = "name"
)

// The link to which the built-in pod network attaches pods, and the nftables table that filters them.
const (
	PodBridge   = "thole-pods"
	PolicyTable = "thole-policies"
)

// cniAnnouncement tells the workers which CNI the cluster runs. A worker's config in the form
// of Talos 1.14 does not say, and the agent must know whether to connect the pods itself.
func cniAnnouncement(cni string, nodes rbacv1.Subject) Manifest {
	announcement := &corev1.ConfigMap{ObjectMeta: systemObject(CNIConfigMap), Data: map[string]string{CNIKey: cni}}
	// The second ConfigMap says whether the built-in network enforces NetworkPolicies.
	return manifest("02-thole-cni", slices.Concat([]runtime.Object{announcement}, grantConfigMap(CNIConfigMap, nodes), grantConfigMap(config.NetworkPoliciesName, nodes))...)
}

// grantConfigMap returns a role that reads one ConfigMap in kube-system and its binding, all of the same name.
func grantConfigMap(name string, subject rbacv1.Subject) []runtime.Object {
	rule := readRule("", "configmaps")
	rule.ResourceNames = []string{name}
	return []runtime.Object{
		&rbacv1.Role{ObjectMeta: systemObject(name), Rules: []rbacv1.PolicyRule{rule}},
		&rbacv1.RoleBinding{ObjectMeta: systemObject(name), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{subject}},
	}
}

func manifest(id string, objects ...runtime.Object) Manifest {
	result := Manifest{ID: id}
	for _, typed := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(typed)
		if err != nil {
			panic(err)
		}
		typed.GetObjectKind().SetGroupVersionKind(kinds[0])
		object := ToObject(typed)
		delete(object, "status")
		result.Objects = append(result.Objects, object)
	}
	return result
}

func systemObject(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func systemAccount(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: name}
}

func readRule(apiGroup string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
}

func binding(name, role string, subjects ...rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   subjects,
	}
}

// grant returns a cluster role and its binding, both of the same name.
func grant(name string, subject rbacv1.Subject, rules ...rbacv1.PolicyRule) []runtime.Object {
	return []runtime.Object{&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}, binding(name, name, subject)}
}

func configMapVolume(name, configMap string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}},
	}}
}
