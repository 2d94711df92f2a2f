package render

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var dnsLabels = map[string]string{"k8s-app": "kube-dns"}

// corefile returns CoreDNS's config. Concatenation is safe, as the domain is a validated DNS name.
func corefile(domain string) string {
	return strings.Join([]string{
		".:53 {",
		"    errors",
		"    health {",
		"        lameduck 5s",
		"    }",
		"    ready",
		"    prometheus :9153",
		"    kubernetes " + domain + " in-addr.arpa ip6.arpa {",
		"        pods insecure",
		"        fallthrough in-addr.arpa ip6.arpa",
		"        ttl 30",
		"    }",
		"    forward . /etc/resolv.conf {",
		"        max_concurrent 1000",
		"    }",
		"    cache 30 {",
		"        disable success " + domain,
		"        disable denial " + domain,
		"    }",
		"    loop",
		"    reload",
		"    loadbalance",
		"}",
		"",
	}, "\n")
}

func coreDNS(bootstrap BootstrapConfig) Manifest {
	const name = "coredns"
	metadata := systemObject(name)
	metadata.Labels = dnsLabels
	selector := &metav1.LabelSelector{MatchLabels: dnsLabels}

	pod := corev1.PodSpec{
		PriorityClassName:  "system-cluster-critical",
		ServiceAccountName: name,
		DNSPolicy:          corev1.DNSDefault,
		NodeSelector:       map[string]string{corev1.LabelOSStable: "linux"},
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
				Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: selector, TopologyKey: corev1.LabelHostname},
			}},
		}},
		Tolerations: []corev1.Toleration{
			{Key: controlPlaneTaint.Key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
			{Key: "node.cloudprovider.kubernetes.io/uninitialized", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
		},
		Containers: []corev1.Container{coreDNSContainer(name, bootstrap.CoreDNSImage)},
		Volumes:    []corev1.Volume{configMapVolume("config-volume", name)},
	}

	objects := []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: systemObject(name)},
		&corev1.ConfigMap{ObjectMeta: systemObject(name), Data: map[string]string{"Corefile": corefile(bootstrap.ClusterDomain)}},
	}
	objects = append(objects, grant("system:coredns", systemAccount(name),
		readRule("", "endpoints", "services", "pods", "namespaces"), readRule("discovery.k8s.io", "endpointslices"))...)
	return manifest("11-core-dns", append(objects, &appsv1.Deployment{ObjectMeta: metadata, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(2)),
		Selector: selector,
		Strategy: appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))},
		},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: dnsLabels}, Spec: pod},
	}})...)
}

func coreDNSContainer(name, image string) corev1.Container {
	get := func(port int32, path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}}
	}
	security := dropPrivileges(withBindCapability())
	security.ReadOnlyRootFilesystem = new(true)
	return corev1.Container{
		Name:  name,
		Image: image,
		Args:  []string{"-conf", "/etc/coredns/Corefile"},
		Ports: []corev1.ContainerPort{
			{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
			{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
			{Name: "metrics", ContainerPort: 9153, Protocol: corev1.ProtocolTCP},
		},
		Resources: corev1.ResourceRequirements{
			Requests: requests("100m", "70Mi"),
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
		},
		LivenessProbe:   &corev1.Probe{ProbeHandler: get(8080, "/health"), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		ReadinessProbe:  &corev1.Probe{ProbeHandler: get(8181, "/ready"), PeriodSeconds: 1, FailureThreshold: 10},
		SecurityContext: security,
		VolumeMounts:    []corev1.VolumeMount{{Name: "config-volume", MountPath: "/etc/coredns", ReadOnly: true}},
	}
}

func dnsService(bootstrap BootstrapConfig) Manifest {
	metadata := systemObject("kube-dns")
	metadata.Labels = map[string]string{"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"}
	metadata.Annotations = map[string]string{"prometheus.io/port": "9153", "prometheus.io/scrape": "true"}

	spec := corev1.ServiceSpec{
		Selector:       dnsLabels,
		ClusterIP:      bootstrap.DNSServiceIPs[0],
		ClusterIPs:     bootstrap.DNSServiceIPs,
		IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
	}
	if len(spec.ClusterIPs) > 1 {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	for _, ip := range spec.ClusterIPs {
		family := corev1.IPv4Protocol
		if ip == bootstrap.DNSServiceIPv6 {
			family = corev1.IPv6Protocol
		}
		spec.IPFamilies = append(spec.IPFamilies, family)
	}
	for _, port := range coreDNSContainer("", "").Ports {
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort, TargetPort: intstr.FromInt32(port.ContainerPort)})
	}
	return manifest("11-core-dns-svc", &corev1.Service{ObjectMeta: metadata, Spec: spec})
}
