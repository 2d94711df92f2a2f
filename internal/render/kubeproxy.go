package render

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
)

const (
	inClusterConfigMap = "kubeconfig-in-cluster"
	proxyKubeconfig    = "/etc/kubernetes/kubeconfig"
)

var proxyModes = []string{"nftables", "iptables", "ipvs"}

var proxyFlags = flagPolicy{
	field:  "cluster.proxy.extraArgs",
	denied: map[string]string{"kubeconfig": "kube-proxy uses its service account"},
}

// proxySettings returns kube-proxy's flags, and its configuration file if it needs one.
func (n Node) proxySettings(findings *config.Findings) (flags []string, file []byte) {
	proxy := n.ControlPlane.Proxy
	mode := proxy.Mode
	switch {
	case mode == "":
		mode = profile(proxy.Image).ProxyMode
	case !slices.Contains(proxyModes, mode):
		findings.Refuse("cluster.proxy.mode", "must be nftables, iptables or ipvs")
	}

	if file = n.proxyFile(mode, findings); file != nil {
		defaults := map[string]string{"config": proxyFileDir + "/" + proxyFileName, "hostname-override": "$(NODE_NAME)"}
		return proxyFlags.merge(defaults, proxy.ExtraArgs, findings), file
	}
	defaults := map[string]string{
		"cluster-cidr":           strings.Join(texts(n.Network.PodSubnets), ","),
		"conntrack-max-per-core": "0",
		"hostname-override":      "$(NODE_NAME)",
		"kubeconfig":             proxyKubeconfig,
		"proxy-mode":             mode,
	}
	if mode == "nftables" {
		// Despite its name, the flag applies to this mode too.
		defaults["iptables-min-sync-period"] = proxySyncPeriod.String()
	}
	if !n.Host.CanLowerOOMScore {
		defaults["oom-score-adj"] = "0"
	}
	return proxyFlags.merge(defaults, proxy.ExtraArgs, findings), nil
}

// proxyResources always requests CPU, or any busy pod could starve kube-proxy.
func (n Node) proxyResources(findings *config.Findings) corev1.ResourceRequirements {
	b := componentBuilder{
		section: "cluster.proxy", resources: n.ControlPlane.Proxy.Resources, requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")},
	}
	requirements := b.requirements()
	findings.Add(b.findings...)
	return requirements
}

func kubeProxy(bootstrap BootstrapConfig) Manifest {
	const name = "kube-proxy"
	labels := map[string]string{"k8s-app": name, "tier": "node"}
	metadata := systemObject(name)
	metadata.Labels = labels

	pod := corev1.PodSpec{
		HostNetwork:        true,
		PriorityClassName:  "system-cluster-critical",
		ServiceAccountName: name,
		Tolerations: []corev1.Toleration{
			{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
			{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
		},
		Containers: []corev1.Container{{
			Name:            name,
			Image:           bootstrap.ProxyImage,
			Command:         append([]string{"/usr/local/bin/" + name}, bootstrap.ProxyArgs...),
			Env:             []corev1.EnvVar{fieldEnv("NODE_NAME", "spec.nodeName"), fieldEnv("POD_IP", "status.podIP")},
			Resources:       bootstrap.ProxyResources,
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: "kubeconfig", MountPath: "/etc/kubernetes", ReadOnly: true},
				{Name: "lib-modules", MountPath: "/lib/modules", ReadOnly: true},
			},
		}},
		Volumes: []corev1.Volume{configMapVolume("kubeconfig", inClusterConfigMap), hostPathVolume("lib-modules", "/lib/modules")},
	}
	objects := []runtime.Object{&corev1.ServiceAccount{ObjectMeta: systemObject(name)}, binding(name, "system:node-proxier", systemAccount(name))}
	if bootstrap.ProxyFile != nil {
		// The ConfigMap is named by its content: kube-proxy exits when its file changes, and would on all nodes at once.
		configMap := name + "-" + hostspec.HashFiles([]hostspec.File{{Content: bootstrap.ProxyFile}})
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: systemObject(configMap), Data: map[string]string{proxyFileName: string(bootstrap.ProxyFile)}})
		pod.Volumes = append(pod.Volumes, configMapVolume("config", configMap))
		pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "config", MountPath: proxyFileDir, ReadOnly: true})
	}
	return manifest("10-kube-proxy", append(objects,
		&appsv1.DaemonSet{ObjectMeta: metadata, Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		}})...)
}

// inClusterKubeconfig lets pods reach the API before Services work.
func inClusterKubeconfig(bootstrap BootstrapConfig) Manifest {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount"
	kubeconfig := Kubeconfig("local", "service-account",
		clientcmd.Cluster{Server: bootstrap.Server, CertificateAuthority: account + "/ca.crt"},
		clientcmd.AuthInfo{TokenFile: account + "/token"})
	return manifest("11-kube-config-in-cluster",
		&corev1.ConfigMap{ObjectMeta: systemObject(inClusterConfigMap), Data: map[string]string{"kubeconfig": string(kubeconfig)}})
}
