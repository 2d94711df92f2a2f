package config

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// newKinds creates an empty document of each kind that Talos 1.14 has added and Thole applies.
// This file has those of every node, and documents_controlplane.go the rest.
var newKinds = map[string]func() newDocument{
	"CRIBaseRuntimeSpecConfig":     empty[baseSpecDocument],
	"CRICustomizationConfig":       empty[criDocument],
	"DiscoveryIdentityConfig":      empty[identityDocument],
	"DiscoveryServiceConfig":       empty[discoveryDocument],
	"EtcFileConfig":                empty[etcFileDocument],
	"KernelModuleConfig":           empty[moduleDocument],
	"KubeAPIServerCAConfig":        empty[clusterCADocument],
	"KubeAPIServerConfig":          empty[apiServerDocument],
	"KubeAdmissionControlConfig":   empty[admissionDocument],
	"KubeAggregatorCAConfig":       empty[aggregatorCADocument],
	"KubeAuditPolicyConfig":        empty[auditDocument],
	"KubeAuthenticationConfig":     empty[authenticationDocument],
	"KubeAuthorizerConfig":         empty[authorizerDocument],
	"KubeClusterConfig":            empty[clusterDocument],
	"KubeControllerManagerConfig":  empty[controllerManagerDocument],
	"KubeCoreDNSConfig":            empty[coreDNSDocument],
	"KubeCredentialProviderConfig": empty[credentialProviderDocument],
	"KubeEtcdEncryptionConfig":     empty[encryptionDocument],
	"KubeExternalManifestConfig":   empty[externalManifestDocument],
	"KubeFlannelCNIConfig":         empty[flannelDocument],
	"KubeInlineManifestConfig":     empty[inlineManifestDocument],
	"KubeNetworkConfig":            empty[networkDocument],
	"KubeNodeConfig":               empty[nodeDocument],
	"KubePrismConfig":              empty[kubePrismDocument],
	"KubeProxyConfig":              empty[proxyDocument],
	"KubeSchedulerConfig":          empty[schedulerDocument],
	"KubeServiceAccountConfig":     empty[serviceAccountDocument],
	"KubeStaticPodConfig":          empty[staticPodDocument],
	"KubeTalosAPIAccessConfig":     empty[apiAccessDocument],
	"KubeletConfig":                empty[kubeletDocument],
	"SysctlConfig":                 empty[sysctlDocument],
	"SysfsConfig":                  empty[sysfsDocument],
}

func empty[T any, Pointer interface {
	*T
	newDocument
}]() newDocument {
	return Pointer(new(T))
}

type clusterDocument struct {
	Header   header             `yaml:",inline"`
	Name     string             `yaml:"clusterName"`
	Endpoint *v1alpha1.Endpoint `yaml:"endpoint"`
}

func (d *clusterDocument) translate(t *translation) {
	t.replaces("clusterName", "cluster.clusterName")
	t.replaces("endpoint", "cluster.controlPlane.endpoint")
	t.require("clusterName", d.Name != "")
	t.cluster.ClusterName, ensure(&t.cluster.ControlPlane).Endpoint = d.Name, d.Endpoint
}

// keyPair is a certificate and its key as plain PEM. The main document has them in base64.
type keyPair struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

func (p *keyPair) pem() *x509.PEMEncodedCertificateAndKey {
	if p == nil {
		return nil
	}
	return &x509.PEMEncodedCertificateAndKey{Crt: []byte(p.Cert), Key: []byte(p.Key)}
}

type clusterCADocument struct {
	Header   header   `yaml:",inline"`
	Issuing  *keyPair `yaml:"issuingCA"`
	Accepted []string `yaml:"acceptedCAs"`
}

func (d *clusterCADocument) translate(t *translation) {
	t.replaces("issuingCA", "cluster.ca")
	t.overrides("acceptedCAs", "cluster.acceptedCAs")
	t.cluster.ClusterCA, t.cluster.ClusterAcceptedCAs = d.Issuing.pem(), nil
	for _, ca := range d.Accepted {
		t.cluster.ClusterAcceptedCAs = append(t.cluster.ClusterAcceptedCAs, &x509.PEMEncodedCertificate{Crt: []byte(ca)})
	}
}

type identityDocument struct {
	Header header `yaml:",inline"`
	ID     string `yaml:"clusterID"`
	Secret string `yaml:"clusterSecret"`
}

func (d *identityDocument) translate(t *translation) {
	t.replaces("clusterID", "cluster.id")
	t.replaces("clusterSecret", "cluster.secret")
	t.require("clusterID", d.ID != "")
	t.require("clusterSecret", d.Secret != "")
	t.cluster.ClusterID, t.cluster.ClusterSecret = d.ID, d.Secret
}

type discoveryDocument struct {
	Header   namedHeader `yaml:",inline"`
	Endpoint string      `yaml:"endpoint"`
}

func (d *discoveryDocument) translate(t *translation) {
	t.require("endpoint", d.Endpoint != "")
	if first, found := t.origins["cluster.discovery"]; found {
		t.findings.Add(t.current.finding(false, "", "has no effect: Thole uses one discovery service, that on line %d", first.line))
		return
	}
	t.replaces("", "cluster.discovery")
	t.stands("endpoint", "cluster.discovery.registries.service.endpoint")
	endpoint := d.Endpoint
	if address, found := strings.CutPrefix(endpoint, "grpc://"); found {
		// This scheme means TLS too, and the old field does not take it.
		endpoint = "https://" + address
	}
	t.cluster.ClusterDiscoveryConfig = &v1alpha1.ClusterDiscoveryConfig{
		DiscoveryEnabled: new(true),
		DiscoveryRegistries: v1alpha1.DiscoveryRegistriesConfig{
			RegistryKubernetes: v1alpha1.RegistryKubernetesConfig{RegistryDisabled: new(true)},
			RegistryService:    v1alpha1.RegistryServiceConfig{RegistryEndpoint: endpoint},
		},
	}
}

type networkDocument struct {
	Header         header   `yaml:",inline"`
	DNSDomain      string   `yaml:"dnsDomain"`
	PodSubnets     []string `yaml:"podSubnets"`
	ServiceSubnets []string `yaml:"serviceSubnets"`
	MaskSizeIPv4   uint8    `yaml:"nodeCIDRMaskSizeIPv4"`
	MaskSizeIPv6   uint8    `yaml:"nodeCIDRMaskSizeIPv6"`
}

func (d *networkDocument) translate(t *translation) {
	t.replaces("", "cluster.network")
	t.require("podSubnets", len(d.PodSubnets) > 0)
	t.require("serviceSubnets", len(d.ServiceSubnets) > 0)
	if pods, services := len(d.PodSubnets), len(d.ServiceSubnets); pods != services && min(pods, services) > 0 {
		t.refuse("serviceSubnets", "must have as many subnets as podSubnets, which has %d", pods)
	}
	if d.MaskSizeIPv4 > 32 {
		t.refuse("nodeCIDRMaskSizeIPv4", "must be at most 32")
	}
	if d.MaskSizeIPv6 > 128 {
		t.refuse("nodeCIDRMaskSizeIPv6", "must be at most 128")
	}
	t.cluster.ClusterNetwork = &v1alpha1.ClusterNetworkConfig{DNSDomain: d.DNSDomain, PodSubnet: d.PodSubnets, ServiceSubnet: d.ServiceSubnets}
}

type kubePrismDocument struct {
	Header        header `yaml:",inline"`
	Port          int    `yaml:"port"`
	TLSServerName string `yaml:"tlsServerName"`
}

func (d *kubePrismDocument) translate(t *translation) {
	t.replaces("", "machine.features.kubePrism")
	t.require("port", d.Port != 0)
	ensure(&t.machine.MachineFeatures).KubePrismSupport = &v1alpha1.KubePrism{ServerEnabled: new(true), ServerPort: d.Port}
}

type nodeDocument struct {
	Header           header                        `yaml:",inline"`
	SkipRegistration *bool                         `yaml:"skipNodeRegistration"`
	RegisterWithFQDN *bool                         `yaml:"registerWithFQDN"`
	NodeIP           *v1alpha1.KubeletNodeIPConfig `yaml:"nodeIP"`
	Labels           map[string]string             `yaml:"labels"`
	Annotations      map[string]string             `yaml:"annotations"`
	Taints           map[string]string             `yaml:"taints"`
}

func (d *nodeDocument) translate(t *translation) {
	for _, field := range []string{"skipNodeRegistration", "registerWithFQDN", "nodeIP"} {
		t.replaces(field, "machine.kubelet."+field)
	}
	t.replaces("labels", "machine.nodeLabels")
	t.replaces("annotations", "machine.nodeAnnotations")
	t.replaces("taints", "machine.nodeTaints")
	t.replaces("taints", "cluster.allowSchedulingOnControlPlanes")
	t.excludes("cluster.allowSchedulingOnMasters")

	kubelet := ensure(&t.machine.MachineKubelet)
	kubelet.KubeletSkipNodeRegistration, kubelet.KubeletRegisterWithFQDN, kubelet.KubeletNodeIP = d.SkipRegistration, d.RegisterWithFQDN, d.NodeIP
	labels, taints := d.Labels, d.Taints
	if t.machine.Type().IsControlPlane() {
		// The old form implies the label and the taint of a control plane, and this one lists them.
		labels, taints = without(labels, constants.LabelNodeRoleControlPlane, ""), without(taints, constants.LabelNodeRoleControlPlane, "NoSchedule")
		t.cluster.AllowSchedulingOnControlPlanes = new(len(taints) == len(d.Taints))
	}
	t.machine.MachineNodeLabels, t.machine.MachineNodeAnnotations, t.machine.MachineNodeTaints = labels, d.Annotations, taints
}

// without returns a copy of a map that lacks one entry. It is nil if nothing is left.
func without(entries map[string]string, key, value string) map[string]string {
	rest := maps.Clone(entries)
	maps.DeleteFunc(rest, func(k, v string) bool { return k == key && v == value })
	if len(rest) == 0 {
		return nil
	}
	return rest
}

type kubeletDocument struct {
	Header         header                `yaml:",inline"`
	Image          string                `yaml:"image"`
	Config         v1alpha1.Unstructured `yaml:"config"`
	ExtraArgs      v1alpha1.Args         `yaml:"extraArgs"`
	ClusterDNS     []string              `yaml:"clusterDNS"`
	SeccompDefault *bool                 `yaml:"defaultRuntimeSeccompProfileEnabled"`
}

func (d *kubeletDocument) translate(t *translation) {
	t.replaces("", "machine.kubelet")
	t.stands("config", "machine.kubelet.extraConfig")
	t.require("image", d.Image != "")
	kubelet := ensure(&t.machine.MachineKubelet)
	kubelet.KubeletImage, kubelet.KubeletExtraConfig, kubelet.KubeletExtraArgs = d.Image, d.Config, d.ExtraArgs
	kubelet.KubeletClusterDNS, kubelet.KubeletDefaultRuntimeSeccompProfileEnabled = d.ClusterDNS, d.SeccompDefault
	kubelet.KubeletDisableManifestsDirectory = new(true)
}

type credentialProviderDocument struct {
	Header        header                `yaml:",inline"`
	Configuration v1alpha1.Unstructured `yaml:"configuration"`
}

func (d *credentialProviderDocument) translate(t *translation) {
	t.excludes("machine.kubelet")
	t.stands("configuration", "machine.kubelet.credentialProviderConfig")
	ensure(&t.machine.MachineKubelet).KubeletCredentialProviderConfig = d.Configuration
}

type staticPodDocument struct {
	Header namedHeader           `yaml:",inline"`
	Pod    v1alpha1.Unstructured `yaml:"pod"`
}

func (d *staticPodDocument) translate(t *translation) {
	t.standsForItem("pod", "machine.pods", len(t.machine.MachinePods))
	t.machine.MachinePods = append(t.machine.MachinePods, d.Pod)
}

type inlineManifestDocument struct {
	Header   namedHeader `yaml:",inline"`
	Manifest string      `yaml:"manifest"`
}

func (d *inlineManifestDocument) translate(t *translation) {
	t.standsForItem("", "cluster.inlineManifests", len(t.cluster.ClusterInlineManifests))
	t.cluster.ClusterInlineManifests = append(t.cluster.ClusterInlineManifests,
		v1alpha1.ClusterInlineManifest{InlineManifestName: d.Header.Name, InlineManifestContents: d.Manifest})
}

type externalManifestDocument struct {
	Header  namedHeader       `yaml:",inline"`
	URL     string            `yaml:"url"`
	Headers map[string]string `yaml:"headers"`
}

// translate leaves the manifest to the reader: the old form has one set of headers for all URLs.
func (d *externalManifestDocument) translate(t *translation) { t.require("url", d.URL != "") }

type sysctlDocument struct {
	Header header            `yaml:",inline"`
	Params map[string]string `yaml:"params"`
}

func (d *sysctlDocument) translate(t *translation) {
	t.mergeSettings(d.Params, "machine.sysctls", &t.machine.MachineSysctls)
}

type sysfsDocument sysctlDocument

func (d *sysfsDocument) translate(t *translation) {
	t.mergeSettings(d.Params, "machine.sysfs", &t.machine.MachineSysfs)
}

// mergeSettings adds kernel settings to those of an old field, over which they win.
func (t *translation) mergeSettings(params map[string]string, field string, old *map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if *old == nil {
			*old = map[string]string{}
		}
		(*old)[name] = params[name]
		t.overrides("params."+name, field+"."+name)
	}
	t.stands("params", field)
}

type moduleDocument struct {
	Header     namedHeader `yaml:",inline"`
	Parameters []string    `yaml:"parameters"`
}

func (d *moduleDocument) translate(t *translation) {
	kernel := ensure(&t.machine.MachineKernel)
	t.standsForItem("", "machine.kernel.modules", len(kernel.KernelModules))
	kernel.KernelModules = append(kernel.KernelModules, &v1alpha1.KernelModuleConfig{ModuleName: d.Header.Name, ModuleParameters: d.Parameters})
}

type etcFileDocument struct {
	Header   namedHeader       `yaml:",inline"`
	Mode     v1alpha1.FileMode `yaml:"mode"`
	Contents string            `yaml:"contents"`
}

// reservedInEtc are the files and folders of /etc that Talos keeps from this kind of document.
var reservedInEtc = strings.Fields(`apparmor apparmor.d ca-certificates cni cri extensions.yaml hosts iscsi kubernetes localtime lvm
	machine-id nvme os-release pki resolv.conf selinux ssl xattr.conf`)

func (d *etcFileDocument) translate(t *translation) {
	name := path.Clean(d.Header.Name)
	switch top, _, _ := strings.Cut(name, "/"); {
	case !fs.ValidPath(name) || strings.HasPrefix(name, "."):
		t.refuse("name", "must be a path below /etc, without /etc, such as sysctl.d/90-own.conf")
	case slices.Contains(reservedInEtc, top):
		t.refuse("name", "this document cannot write to /etc/%s; use machine.files", top)
	default:
		item := t.standsForItem("", "machine.files", len(t.machine.MachineFiles))
		t.stands("name", item+".path")
		t.stands("mode", item+".permissions")
		t.machine.MachineFiles = append(t.machine.MachineFiles,
			&v1alpha1.MachineFile{FilePath: "/etc/" + name, FileContent: d.Contents, FilePermissions: cmp.Or(d.Mode, 0o644), FileOp: "overwrite"})
	}
}

type criDocument struct {
	Header  namedHeader `yaml:",inline"`
	Content string      `yaml:"content"`
}

// translate leaves the content to the reader: the name of a file cannot keep the order of all names.
func (d *criDocument) translate(t *translation) {
	if d.Header.Name == "customization" {
		t.refuse("name", "this name belongs to the file 20-customization.part of machine.files; choose another")
	}
}

type baseSpecDocument struct {
	Header    header                `yaml:",inline"`
	Overrides v1alpha1.Unstructured `yaml:"overrides"`
}

func (d *baseSpecDocument) translate(t *translation) {
	t.replaces("overrides", "machine.baseRuntimeSpecOverrides")
	t.machine.MachineBaseRuntimeSpecOverrides = d.Overrides
}
