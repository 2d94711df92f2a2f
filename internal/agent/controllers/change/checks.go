package change

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// The claims that other checks need.
const (
	runtimeAnswers  = "containerd answers"
	etcdServes      = "etcd takes writes"
	kubeletHealthy  = "the kubelet is healthy"
	serverReady     = "the API server is ready"
	apiReached      = "the node reaches the Kubernetes API"
	nodeReady       = "the Node is Ready"
	nodeHasRoom     = "the Node has room for pods"
	controllersWork = "a new Deployment gets a pod"
	schedulerWorks  = "a new pod is scheduled"
)

type suspects = []rollout.Part

// list returns the checks that apply to a node, with causes before their effects, and the
// slow ones last. A check of something that the config turns off does not apply.
func (c *checker) list(node render.Node) []check {
	cp, registered, cni := node.ControlPlane, !node.Kubelet.SkipRegistration, node.Network.CNI
	controlPlane, loadTime := cp != nil, databaseLoadTime()
	// While a sole member is away, so is the API. One of several must first catch up with the rest.
	etcdPatience := 10 * time.Second
	if _, peers := identify(c.view); len(peers) > 0 {
		etcdPatience = 25 * time.Second
	}
	with := func(run func(context.Context, render.Node) error) func(context.Context) error {
		return func(ctx context.Context) error { return run(ctx, node) }
	}
	var checks []check
	add := func(applies bool, one check) {
		if applies {
			one.rank = len(checks)
			checks = append(checks, one)
		}
	}

	add(true, check{
		claim: runtimeAnswers, run: c.service(render.ContainerdService, ""), core: true,
		patience: 20 * time.Second, suspects: suspects{rollout.Containerd},
	})
	add(controlPlane, check{
		claim: etcdServes, run: with(c.etcdTakesWrites), core: true,
		patience: etcdPatience + loadTime, suspects: suspects{rollout.Etcd},
		serves: rollout.Etcd,
	})
	add(true, check{
		claim: kubeletHealthy, run: c.service(render.KubeletService, node.Kubelet.Image), core: true,
		patience: 30 * time.Second, suspects: suspects{rollout.Kubelet, rollout.Containerd, rollout.Host},
	})
	add(controlPlane, check{
		claim: serverReady, needs: etcdServes, run: with(c.apiServerReady), core: true,
		patience: 50*time.Second + loadTime, suspects: suspects{rollout.APIServer, rollout.Etcd, rollout.Host, rollout.Kubelet, rollout.Containerd, rollout.Keys},
		serves: rollout.APIServer,
	})
	// A worker's check also fails while a sole control plane changes, so few parts are suspects.
	add(controlPlane || registered, check{
		claim: apiReached, run: c.apiAnswers(node.APIServer()),
		patience: 45 * time.Second, suspects: suspects{rollout.Network, rollout.Host, rollout.APIServer},
	})
	add(controlPlane, check{
		claim: "pods reach the API server at the address that it advertises", needs: serverReady, run: with(c.advertisedAddressAnswers),
		patience: 10 * time.Second, suspects: suspects{rollout.APIServer},
	})
	add(controlPlane, check{
		claim: "the cluster's endpoint answers", subject: node.Cluster.Endpoint.URL, needs: serverReady, run: c.apiAnswers(node.Cluster.Endpoint.URL),
		patience: 20 * time.Second, suspects: suspects{rollout.APIServer},
	})
	for _, name := range render.Components[1:] {
		part := rollout.Part(name)
		add(slices.Contains(node.EnabledComponents(), name), check{
			claim: name + " is healthy", needs: serverReady, run: func(ctx context.Context) error { return c.componentHealthy(ctx, node, name) },
			patience: 40 * time.Second, suspects: suspects{part, rollout.APIServer, rollout.Kubelet},
		})
	}

	add(registered, check{
		claim: nodeReady, subject: cni, needs: apiReached, run: with(c.nodeReady), late: true, serves: rollout.Kubelet,
		patience: 30 * time.Second, suspects: suspects{rollout.Kubelet, rollout.ControllerManager, rollout.APIServer, rollout.Containerd, rollout.Hostname},
	})
	add(registered, check{
		claim: nodeHasRoom, needs: apiReached, run: with(c.nodeHasRoom), late: true,
		patience: 20 * time.Second, suspects: suspects{rollout.Kubelet},
	})
	add(registered, check{
		claim: "the API server reaches the kubelet", needs: apiReached, run: with(c.kubeletReached),
		patience: 25 * time.Second, suspects: suspects{rollout.Kubelet, rollout.APIServer},
	})
	proxy, dns := controlPlane && !cp.Proxy.Disabled, controlPlane && !cp.CoreDNS.Disabled
	// Their pods may first have to pull an image, on another node.
	add(proxy, check{
		claim: "kube-proxy runs", needs: apiReached, run: c.proxyRuns,
		patience: 2 * time.Minute, suspects: suspects{rollout.Proxy},
	})
	add(registered && (proxy || !controlPlane), check{
		claim: "the node reaches a Service", subject: node.APIService().String(), needs: apiReached, run: with(c.serviceReached),
		patience: 20 * time.Second, suspects: suspects{rollout.Proxy, rollout.Host},
	})
	add(dns, check{
		claim: "CoreDNS runs", subject: cni, needs: apiReached, run: c.dnsRuns,
		patience: 2 * time.Minute, suspects: suspects{rollout.CoreDNS},
	})

	add(true, check{
		claim: "containerd starts containers", needs: runtimeAnswers, run: c.startsContainers(node, false), slow: true,
		patience: 20 * time.Second, suspects: suspects{rollout.Containerd, rollout.Host},
	})
	// Other pod networks ask the API server about each pod, and this one is not there.
	add(node.BuiltinPodNetwork() && registered, check{
		claim: "containerd connects pods to their network", needs: nodeReady, run: c.startsContainers(node, true), slow: true,
		patience: 20 * time.Second, suspects: suspects{rollout.Containerd, rollout.Host},
	})
	controllers := controlPlane && !cp.ControllerManager.Disabled
	add(controllers, check{
		claim: controllersWork, needs: serverReady, run: c.canaryStage(node, created), slow: true,
		patience: 45 * time.Second, suspects: suspects{rollout.ControllerManager, rollout.APIServer, rollout.Etcd, rollout.Manifests},
	})
	scheduler := controllers && !cp.Scheduler.Disabled
	add(scheduler, check{
		claim: schedulerWorks, needs: controllersWork, run: c.canaryStage(node, considered), slow: true,
		patience: 30 * time.Second, suspects: suspects{rollout.Scheduler, rollout.APIServer, rollout.Etcd, rollout.Manifests},
	})
	add(scheduler && registered, check{
		claim: "a new pod runs", subject: cni, needs: schedulerWorks, run: c.canaryStage(node, running), slow: true,
		patience: 40 * time.Second, suspects: append(suspects{rollout.Kubelet}, rollout.Parts...),
	})
	return checks
}

// databaseLoadTime is what a slow disk takes to read etcd's database, which etcd and the API server both do as they start.
func databaseLoadTime() time.Duration {
	const bytesPerSecond = 20 << 20
	info, err := os.Stat(paths.EtcdData + "/member/snap/db")
	if err != nil {
		return 0
	}
	return time.Duration(info.Size()/bytesPerSecond) * time.Second
}

// canTest reports whether the checks can show what a part does now. They cannot while
// what its program needs is down, or while another node's program does the work.
func (c *checker) canTest(ctx context.Context, node render.Node, part rollout.Part) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*checkTimeout)
	defer cancel()
	apiAnswers := func() bool { return c.apiAnswers(node.APIServer())(ctx) == nil }
	switch part {
	case rollout.APIServer:
		return c.etcdTakesWrites(ctx, node) == nil
	case rollout.Kubelet:
		return node.Kubelet.SkipRegistration || apiAnswers()
	case rollout.ControllerManager, rollout.Scheduler:
		return !slices.Contains(node.EnabledComponents(), string(part)) || c.apiServerReady(ctx, node) == nil && !c.anotherLeads(ctx, string(part))
	case rollout.Proxy, rollout.CoreDNS, rollout.Manifests:
		// An object is held until all control planes want the same text for it.
		return apiAnswers() && !slices.ContainsFunc(resources.ManifestObjects.List(c.view), func(object resources.Item[resources.ObjectStatus]) bool {
			return object.Spec.State == resources.ObjectHeld
		})
	default:
		return true
	}
}
