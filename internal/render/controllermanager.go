package render

import (
	"maps"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/config"
)

// ControllerManagerConfig returns the controller manager's spec.
func (n Node) ControllerManagerConfig() k8s.ControllerManagerConfigSpec {
	manager := n.ControlPlane.ControllerManager
	return k8s.ControllerManagerConfigSpec{
		Enabled:              !manager.Disabled,
		Image:                manager.Image,
		CloudProvider:        n.cloudProvider(),
		PodCIDRs:             texts(n.Network.PodSubnets),
		ServiceCIDRs:         texts(n.Network.ServiceSubnets),
		ExtraArgs:            specArgs(manager.ExtraArgs),
		ExtraVolumes:         manager.Volumes,
		EnvironmentVariables: manager.Env,
		Resources:            manager.Resources,
	}
}

const issuedCredentials = "the credentials are issued from cluster.ca"

var controllerManagerFlags = flagPolicy{
	field:    "cluster.controllerManager.extraArgs",
	additive: []string{"service-cluster-ip-range", "controllers"},
	denied: deny(map[string][]string{
		issuedCredentials:            {"kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"},
		"use cluster.ca":             {"cluster-signing-cert-file", "cluster-signing-key-file", "root-ca-file"},
		"use cluster.serviceAccount": {"service-account-private-key-file"},
	}),
}

// ControllerManager renders the controller manager.
func ControllerManager(spec k8s.ControllerManagerConfigSpec, keys Secrets, lease LeaseTimes) (Component, config.Findings) {
	b := &componentBuilder{
		name: k8s.ControllerManagerID, section: "cluster.controllerManager", uid: keys.Users.ControllerManager, requests: requests("50m", "256Mi"),
		image: spec.Image, volumes: spec.ExtraVolumes, env: spec.EnvironmentVariables, resources: spec.Resources,
	}
	kubeconfig := b.kubeconfig(keys)
	defaults := map[string]string{
		"allocate-node-cidrs":       "true",
		"authentication-kubeconfig": kubeconfig,
		"authorization-kubeconfig":  kubeconfig,
		"bind-address":              "127.0.0.1",
		"cluster-cidr":              strings.Join(spec.PodCIDRs, ","),
		"cluster-signing-cert-file": b.secret("ca.crt", keys.Kubernetes.IssuingCA.Crt),
		"cluster-signing-key-file":  b.secret("ca.key", keys.Kubernetes.IssuingCA.Key),
		"configure-cloud-routes":    "false",
		"controllers":               "*,tokencleaner",
		"kubeconfig":                kubeconfig,
		// At the default of 20 requests a second, the controllers take six seconds to get their service accounts.
		"kube-api-qps":   "100",
		"kube-api-burst": "200",
		"leader-elect":   "true",
		"profiling":      "false",
		// Pods get every accepted CA, so that they keep working through a rotation.
		"root-ca-file":                     b.secretsMount() + "/accepted-cas.crt",
		"service-account-private-key-file": b.secret("service-account.key", keys.Kubernetes.ServiceAccount.Key),
		"service-cluster-ip-range":         strings.Join(spec.ServiceCIDRs, ","),
		"tls-min-version":                  "VersionTLS13",
		"use-service-account-credentials":  "true",
	}
	if spec.CloudProvider != "" && profile(spec.Image).CloudProviderFlag {
		defaults["cloud-provider"] = spec.CloudProvider
	}
	extra := plainArgs(spec.ExtraArgs)
	maps.Copy(defaults, b.servingFlags(keys, extra))
	if !setsLeaseTimes(extra) {
		defaults["leader-elect-lease-duration"], defaults["leader-elect-renew-deadline"] = lease.Duration.String(), lease.RenewDeadline.String()
	}
	flags := controllerManagerFlags.merge(defaults, extra, &b.findings)
	return b.build(flags, withProbes(flags, controllerManagerPort, "/healthz", ""))
}
