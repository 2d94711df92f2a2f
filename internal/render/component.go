package render

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

// Components are the names of the control plane's pods.
var Components = []string{k8s.APIServerID, k8s.ControllerManagerID, k8s.SchedulerID}

// EnabledComponents returns those of the Components that this node runs.
func (n Node) EnabledComponents() []string {
	if n.ControlPlane == nil {
		return nil
	}
	disabled := map[string]bool{k8s.ControllerManagerID: n.ControlPlane.ControllerManager.Disabled, k8s.SchedulerID: n.ControlPlane.Scheduler.Disabled}
	return slices.DeleteFunc(slices.Clone(Components), func(name string) bool { return disabled[name] })
}

// Component is a pod of the control plane, and the files that it mounts.
type Component struct {
	Pod   *corev1.Pod
	Files hostspec.FileSet
}

// SetConfigVersion marks the pod with the version of its Config resource, which is how
// talosctl tells that a change has arrived.
func (c Component) SetConfigVersion(version string) {
	c.Pod.Annotations[constants.AnnotationStaticPodConfigVersion] = version
}

// ComponentDir returns the folder on the host with all of a component's files.
func ComponentDir(name string) string { return paths.ControlPlane + "/" + name }

const kubeconfigName = "kubeconfig"

func secretsDir(component string) string { return ComponentDir(component) + "/secrets" }

// ComponentSelector returns the labels by which the container runtime finds a component's pod.
func ComponentSelector(name string) map[string]string {
	return map[string]string{"io.kubernetes.pod.namespace": metav1.NamespaceSystem, "tier": "control-plane", "k8s-app": name}
}

// componentBuilder collects what differs between the three pods.
type componentBuilder struct {
	name, section string
	uid           int
	image         string
	volumes       []k8s.ExtraVolume
	env           map[string]string
	resources     k8s.Resources
	requests      corev1.ResourceList

	secrets, configs []hostspec.File
	certificates     []pki.Certificate
	findings         config.Findings
}

// Inside its pod a component finds its files where Talos puts them, because
// extraArgs may name them.
func (b *componentBuilder) secretsMount() string { return "/system/secrets/kubernetes/" + b.name }
func (b *componentBuilder) configMount() string  { return "/system/config/kubernetes/" + b.name }

// secret adds a file that is made from the config's keys, and returns its path
// in the pod.
func (b *componentBuilder) secret(name string, content []byte) string {
	b.secrets = append(b.secrets, hostspec.File{Path: secretsDir(b.name) + "/" + name, Content: content, Secret: true})
	return b.secretsMount() + "/" + name
}

// certificate adds a certificate with its key, and returns its path in the pod.
func (b *componentBuilder) certificate(name string, ca *x509.PEMEncodedCertificateAndKey, request pki.Request) string {
	request.Lifetime = pki.Year
	b.certificates = append(b.certificates, pki.Certificate{Request: request, Path: secretsDir(b.name) + "/" + name, CA: ca})
	return b.secretsMount() + "/" + name
}

// config adds a configuration file, and returns its path in the pod.
func (b *componentBuilder) config(name string, content []byte) string {
	b.configs = append(b.configs, hostspec.File{Path: name, Content: content})
	return b.configMount() + "/" + name
}

// kubeconfig adds credentials for the API server, and returns their path.
func (b *componentBuilder) kubeconfig(keys Secrets) string {
	user := "system:" + b.name
	return b.secret(kubeconfigName, fileKubeconfig(user, keys.APIServer,
		b.secret("accepted-cas.crt", pki.Bundle(keys.Kubernetes.AcceptedCAs)),
		b.certificate("client.pem", keys.Kubernetes.IssuingCA, pki.Request{CommonName: user, Organizations: []string{user}, Client: true})))
}

// servingFlags gives a component a serving certificate, so that it does not generate two RSA
// keys at each start. The certificate omits the host's names, or it could impersonate an API server.
func (b *componentBuilder) servingFlags(keys Secrets, extra config.Args) map[string]string {
	if extra["tls-cert-file"] != nil || extra["tls-private-key-file"] != nil || extra["cert-dir"] != nil {
		return nil
	}
	serving := b.certificate("server.pem", keys.Kubernetes.IssuingCA, pki.Request{CommonName: b.name, Hosts: []string{b.name}, Server: true})
	return map[string]string{"tls-cert-file": serving, "tls-private-key-file": serving}
}

// build makes the pod. The container argument has the settings that are specific to this component.
func (b *componentBuilder) build(flags []string, container corev1.Container, own ...k8s.ExtraVolume) (Component, config.Findings) {
	files := hostspec.FileSet{Owner: b.uid, Files: b.secrets, Certificates: b.certificates}
	for _, volume := range own {
		files.Dirs = append(files.Dirs, volume.HostPath)
	}
	own = append(own, k8s.ExtraVolume{Name: "secrets", HostPath: secretsDir(b.name), MountPath: b.secretsMount(), ReadOnly: true})
	if len(b.configs) > 0 {
		// Named by content, so that a running pod keeps the files it started with.
		dir := ComponentDir(b.name) + "/config-" + hostspec.HashFiles(b.configs)
		own = append(own, k8s.ExtraVolume{Name: "config", HostPath: dir, MountPath: b.configMount(), ReadOnly: true})
		for _, file := range b.configs {
			files.Files = append(files.Files, hostspec.File{Path: dir + "/" + file.Path, Content: file.Content})
		}
	}

	container.Name, container.Image = b.name, b.image
	container.Command = append([]string{"/usr/local/bin/" + b.name}, flags...)
	container.Resources = b.requirements()
	container.Env = b.environment(container.Resources.Limits)
	container.SecurityContext = dropPrivileges(container.SecurityContext)

	var volumes []corev1.Volume
	for _, volume := range b.withExtraVolumes(own) {
		volumes = append(volumes, hostPathVolume(volume.Name, volume.HostPath))
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: volume.MountPath, ReadOnly: volume.ReadOnly})
	}

	return Component{Files: files, Pod: &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        b.name,
			Namespace:   metav1.NamespaceSystem,
			Labels:      b.labels(),
			Annotations: map[string]string{constants.AnnotationStaticPodSecretsVersion: hostspec.HashFiles(b.secrets)},
		},
		Spec: corev1.PodSpec{
			Containers:        []corev1.Container{container},
			Volumes:           volumes,
			HostNetwork:       true,
			Priority:          new(int32(2_000_000_000)),
			PriorityClassName: "system-cluster-critical",
			SecurityContext:   &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(b.uid)), RunAsGroup: new(int64(b.uid))},
		},
	}}, b.findings
}

func (b *componentBuilder) labels() map[string]string {
	labels := map[string]string{
		"tier":                         "control-plane",
		"k8s-app":                      b.name,
		"component":                    b.name,
		"app.kubernetes.io/name":       b.name,
		"app.kubernetes.io/component":  "control-plane",
		"app.kubernetes.io/managed-by": "Thole",
	}
	if tag := config.ImageTag(b.image); tag != "" && len(validation.IsValidLabelValue(tag)) == 0 {
		labels["app.kubernetes.io/version"] = tag
	}
	return labels
}

// withExtraVolumes numbers the user's volumes: names made from their paths can
// be too long or collide, and the kubelet would then refuse all three pods.
func (b *componentBuilder) withExtraVolumes(volumes []k8s.ExtraVolume) []k8s.ExtraVolume {
	for i, volume := range b.volumes {
		field := fmt.Sprintf("%s.extraVolumes[%d]", b.section, i)
		for _, given := range [][2]string{{"hostPath", volume.HostPath}, {"mountPath", volume.MountPath}} {
			if !path.IsAbs(given[1]) || slices.Contains(strings.Split(given[1], "/"), "..") {
				b.findings.Refuse(field+"."+given[0], "must be an absolute path without \"..\"")
			}
		}
		if slices.ContainsFunc(volumes, func(other k8s.ExtraVolume) bool { return path.Clean(other.MountPath) == path.Clean(volume.MountPath) }) {
			b.findings.Refuse(field+".mountPath", "another volume is already mounted at %s", volume.MountPath)
		}
		volume.Name = "extra-" + strconv.Itoa(i)
		volumes = append(volumes, volume)
	}
	return volumes
}

func (b *componentBuilder) requirements() corev1.ResourceRequirements {
	requests, limits := b.quantities("requests", b.resources.Requests), b.quantities("limits", b.resources.Limits)
	for _, name := range slices.Sorted(maps.Keys(b.requests)) {
		request, given := requests[name]
		if !given {
			request = b.requests[name]
		}
		if limit, ok := limits[name]; ok && request.Cmp(limit) > 0 {
			if given {
				b.findings.Refuse(b.section+".resources.requests."+string(name), "%s is more than the limit of %s", &request, &limit)
			}
			request = limit
		}
		requests[name] = request
	}
	return corev1.ResourceRequirements{Requests: requests, Limits: limits}
}

func (b *componentBuilder) quantities(kind string, given map[string]string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		quantity, err := resource.ParseQuantity(given[name])
		if err != nil || quantity.Sign() < 0 {
			b.findings.Refuse(b.section+".resources."+kind+"."+name, "%q is not a quantity such as 500m or 2Gi", given[name])
			continue
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list
}

func (b *componentBuilder) environment(limits corev1.ResourceList) []corev1.EnvVar {
	env := []corev1.EnvVar{fieldEnv("POD_IP", "status.podIP")}
	for _, name := range slices.Sorted(maps.Keys(b.env)) {
		if len(validation.IsEnvVarName(name)) > 0 {
			b.findings.Refuse(b.section+".env", "%q cannot name an environment variable", name)
		}
		// The kubelet would expand $(NAME).
		env = append(env, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(b.env[name], "$", "$$")})
	}
	if _, given := b.env["GOMEMLIMIT"]; !given && !limits.Memory().IsZero() {
		env = append(env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: strconv.FormatInt(limits.Memory().Value()/100*95, 10)})
	}
	return env
}

// dropPrivileges takes every privilege from a container but the capabilities it adds.
func dropPrivileges(context *corev1.SecurityContext) *corev1.SecurityContext {
	context = cmp.Or(context, &corev1.SecurityContext{Capabilities: &corev1.Capabilities{}})
	context.Capabilities.Drop = []corev1.Capability{"ALL"}
	context.AllowPrivilegeEscalation = new(false)
	context.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	return context
}

// withBindCapability adds NET_BIND_SERVICE. A binary with that file capability does not start without it.
func withBindCapability() *corev1.SecurityContext {
	return &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}}}
}

func requests(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func hostPathVolume(name, hostPath string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath}}}
}

func fieldEnv(name, fieldPath string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: fieldPath}}}
}

// withProbes probes the address that the flags make a component serve on.
func withProbes(flags []string, defaultPort uint16, live, ready string) corev1.Container {
	port := int(portOr(FlagValue(flags, "secure-port"), defaultPort))
	if port == 0 {
		// The component serves nothing.
		return corev1.Container{}
	}
	get := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Host: probeHost(flags), Port: intstr.FromInt(port), Path: path}}
	}

	container := corev1.Container{
		StartupProbe:  &corev1.Probe{ProbeHandler: get(live), PeriodSeconds: 1, FailureThreshold: 120},
		LivenessProbe: &corev1.Probe{ProbeHandler: get(live), TimeoutSeconds: 15},
	}
	if ready != "" {
		container.ReadinessProbe = &corev1.Probe{ProbeHandler: get(ready), PeriodSeconds: 2, TimeoutSeconds: 15}
	}
	return container
}

// probeHost returns where the kubelet reaches a component. Empty means the node's address.
func probeHost(flags []string) string {
	bound := FlagValue(flags, "bind-address")
	switch addr := dialAddress(bound); {
	case bound == podIP:
		return ""
	case addr == loopback:
		return "localhost"
	default:
		return addr.String()
	}
}

// FlagValue returns the last value of a rendered flag, or "".
func FlagValue(flags []string, name string) string {
	for _, flag := range slices.Backward(flags) {
		if value, ok := strings.CutPrefix(flag, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}
