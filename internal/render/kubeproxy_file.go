package render

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"

	"github.com/tholepin/thole/internal/config"
)

const (
	proxyFileName = "config.yaml"
	proxyFileDir  = "/var/lib/kube-proxy"
	// proxyFileField has no field of the old form.
	proxyFileField = "KubeProxyConfig.config"
)

// proxyFile returns kube-proxy's configuration file, or nil if flags can say everything. It starts
// from what those flags say, as kube-proxy ignores them once it has a file.
func (n Node) proxyFile(mode string, findings *config.Findings) []byte {
	proxy := n.ControlPlane.Proxy
	if len(proxy.Config) == 0 {
		return nil
	}
	file := kubeproxy.KubeProxyConfiguration{Mode: kubeproxy.ProxyMode(mode), ClusterCIDR: strings.Join(texts(n.Network.PodSubnets), ",")}
	file.ClientConnection.Kubeconfig = proxyKubeconfig
	file.Conntrack.MaxPerCore = new(int32(0))
	file.NFTables.MinSyncPeriod = metav1.Duration{Duration: proxySyncPeriod}
	if !n.Host.CanLowerOOMScore {
		file.OOMScoreAdj = new(int32(0))
	}
	if err := Decode(proxy.Config, &file); err != nil {
		findings.Refuse(proxyFileField, "%v", err)
	}
	if file.ClientConnection.Kubeconfig != proxyKubeconfig {
		findings.Refuse(proxyFileField+".clientConnection", "kubeconfig cannot be set: kube-proxy uses its service account")
	}
	if !slices.Contains(proxyModes, string(file.Mode)) {
		findings.Refuse(proxyFileField+".mode", "must be nftables, iptables or ipvs")
	}
	for _, flag := range slices.Sorted(maps.Keys(proxy.ExtraArgs)) {
		if !slices.Contains([]string{"v", "vmodule", "hostname-override", "logging-format", "log-flush-frequency"}, flag) {
			findings.Warn(proxyFlags.field+"."+flag, "has no effect: kube-proxy ignores this flag beside a config; set it in %s", proxyFileField)
		}
	}
	file.TypeMeta = metav1.TypeMeta{APIVersion: kubeproxy.SchemeGroupVersion.String(), Kind: "KubeProxyConfiguration"}
	return toYAML(file)
}

// proxySyncPeriod is the least time between two syncs in nftables mode. A sync writes only what
// has changed, so it is cheap, and the default of one second would delay a new Service.
const proxySyncPeriod = 200 * time.Millisecond
