//go:build linux

package doctor

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/config"
)

const (
	// nftablesKernel is the oldest kernel on which kube-proxy starts in its nftables mode.
	nftablesKernel = "5.13"
	// crashingNft is the first nft whose sets crash the older nft in kube-proxy's image. See
	// https://github.com/kubernetes/kubernetes/issues/136786.
	crashingNft = "1.1.3"
	otherMode   = "set kube-proxy's mode to iptables on the control planes"
)

// mendedProxies has the first release of each minor version that does not crash. All later
// minor versions are mended too.
var mendedProxies = map[uint]string{35: "1.35.12", 36: "1.36.8", 37: "1.37.2"}

// nftablesProxy returns the version of a kube-proxy in nftables mode, and false if there is none.
// A worker's config does not describe kube-proxy, so it is taken to have the default mode and the
// kubelet's version. The version is "" if it is not known.
func (s Subject) nftablesProxy() (string, bool) {
	if s.Model == nil {
		return "", true
	}
	tag, mode := config.ImageTag(s.Model.Kubelet.Image), ""
	if s.Model.ControlPlane != nil {
		proxy := s.Model.ControlPlane.Proxy
		if proxy.Disabled {
			return "", false
		}
		tag, mode = config.ImageTag(proxy.Image), proxy.Mode
		if given := proxy.ExtraArgs["proxy-mode"]; len(given) > 0 {
			mode = given[len(given)-1]
		}
		if given, ok := proxy.Config["mode"].(string); ok {
			mode = given
		}
	}
	return tag, mode == "nftables" || mode == "" && atLeast(cmp.Or(tag, "1.31"), "1.31")
}

func (s Subject) checkKubeProxy(host facts) Findings {
	tag, nftables := s.nftablesProxy()
	if !nftables {
		return nil
	}
	var found Findings
	if release := host.kernel.release; atLeast(release, oldestKernel.String()) && !atLeast(release, nftablesKernel) {
		severity := Warning
		if s.Model != nil && s.Model.ControlPlane != nil {
			severity = Error
		}
		found = append(found, Finding{
			ID: "kernel-version", Severity: severity, Remedy: "install a newer kernel, or " + otherMode,
			Message: fmt.Sprintf("the kernel is %s, and kube-proxy's default mode, nftables, needs %s or later", release, nftablesKernel),
		})
	}
	if atLeast(host.programs.nft, crashingNft) && !isMended(tag) {
		found = append(found, Finding{
			ID: "kube-proxy-nft", Severity: Warning,
			Message: fmt.Sprintf("the host has nft %s, and a set that it writes, as for a firewall, can crash kube-proxy %s", host.programs.nft, cmp.Or(tag, "of an older Kubernetes")),
			Remedy:  "run at least Kubernetes 1.35.12, 1.36.8 or 1.37.2, or " + otherMode,
		})
	}
	return found
}

func isMended(tag string) bool {
	parsed, err := version.ParseGeneric(tag)
	return err == nil && atLeast(tag, cmp.Or(mendedProxies[parsed.Minor()], "1.38"))
}
