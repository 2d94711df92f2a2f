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

// The names of the checks that other checks need.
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

type causes = []rollout.Part

// list returns the checks that apply to a node, with causes before their effects, and the
// slow ones last. A check of something that the config turns off does not apply.
func (c *checker) list(node render.Node) []check {
	cp, registered, cni := node.ControlPlane, !node.Kubelet.SkipRegistration, node.Network.CNI
	controlPlane, loadTime := cp != nil, databaseLoadTime()
	// While a sole member is away, so is the API. One of several must first catch up with the rest.
	etcdGrace := 10 * time.Second
	if _, peers := identify(c.view); len(peers) > 0 {
		etcdGrace = 25 * time.Second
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
		name: runtimeAnswers, run: c.service(render.ContainerdService, ""), core: true,
		grace: 20 * time.Second, causes: causes{rollout.Containerd},
	})
	add(controlPlane, check{
		name: etcdServes, run: with(c.etcdTakesWrites), core: true,
		grace: etcdGrace + loadTime, causes: causes{rollout.Etcd},
		serves: rollout.Etcd,
	})
	add(true, check{
		name: kubeletHealthy, run: c.service(render.KubeletService, node.Kubelet.Image), core: true,
		grace: 30 * time.Second, causes: causes{rollout.Kubelet, rollout.Containerd, rollout.Host, rollout.Network},
	})
	add(controlPlane, check{
		name: serverReady, needs: etcdServes, run: with(c.apiServerReady), core: true,
		grace: 50*time.Second + loadTime, causes: causes{rollout.APIServer, rollout.Etcd, rollout.Host, rollout.Kubelet, rollout.Containerd, rollout.Keys},
		serves: rollout.APIServer,
	})
	// A worker's check also fails while a sole control plane changes, so few parts count as likely causes.
	add(controlPlane || registered, check{
		name: apiReached, run: c.apiAnswers(node.APIServer()),
		grace: 45 * time.Second, causes: causes{rollout.Network, rollout.Host, rollout.APIServer},
	})
	add(controlPlane, check{
		name: "pods reach the API server at the address that it advertises", needs: serverReady, run: with(c.advertisedAddressAnswers),
		grace: 10 * time.Second, causes: causes{rollout.APIServer},
	})
	add(controlPlane, check{
		name: "the cluster's endpoint answers", subject: node.Cluster.Endpoint.URL, needs: serverReady, run: c.apiAnswers(node.Cluster.Endpoint.URL),
		grace: 20 * time.Second, causes: causes{rollout.APIServer},
	})
	for _, name := range render.Components[1:] {
		part := rollout.Part(name)
		add(slices.Contains(node.EnabledComponents(), name), check{
			name: name + " is healthy", needs: serverReady, run: func(ctx context.Context) error { return c.componentHealthy(ctx, node, name) },
			grace: 40 * time.Second, causes: causes{part, rollout.APIServer, rollout.Kubelet},
		})
	}

	add(registered, check{
		name: nodeReady, subject: cni, needs: apiReached, run: with(c.nodeReady), late: true, serves: rollout.Kubelet,
		grace: 30 * time.Second, causes: causes{rollout.Kubelet, rollout.ControllerManager, rollout.APIServer, rollout.Containerd, rollout.Hostname},
	})
	add(registered, check{
		name: nodeHasRoom, needs: apiReached, run: with(c.nodeHasRoom), late: true,
		grace: 20 * time.Second, causes: causes{rollout.Kubelet},
	})
	add(registered, check{
		name: "the API server reaches the kubelet", needs: apiReached, run: with(c.kubeletReached),
		grace: 25 * time.Second, causes: causes{rollout.Kubelet, rollout.APIServer},
	})
	proxy, dns := controlPlane && !cp.Proxy.Disabled, controlPlane && !cp.CoreDNS.Disabled
	// Their pods may first have to pull an image, on another node.
	add(proxy, check{
		name: "kube-proxy runs", needs: apiReached, run: c.proxyRuns,
		grace: 2 * time.Minute, causes: causes{rollout.Proxy},
	})
	add(registered && (proxy || !controlPlane), check{
		name: "the node reaches a Service", subject: node.APIService().String(), needs: apiReached, run: with(c.serviceReached),
		grace: 20 * time.Second, causes: causes{rollout.Proxy, rollout.Host},
	})
	add(dns, check{
		name: "CoreDNS runs", subject: cni, needs: apiReached, run: c.dnsRuns, needsUncordoned: true,
		grace: 2 * time.Minute, causes: causes{rollout.CoreDNS},
	})

	add(true, check{
		name: "containerd starts containers", needs: runtimeAnswers, run: c.startsContainers(node, false), slow: true,
		grace: 20 * time.Second, causes: causes{rollout.Containerd, rollout.Host},
	})
	// Other pod networks ask the API server about each pod, and this one is not there.
	add(node.BuiltinPodNetwork() && registered, check{
		name: "containerd connects pods to their network", needs: nodeReady, run: c.startsContainers(node, true), slow: true,
		grace: 20 * time.Second, causes: causes{rollout.Containerd, rollout.Host},
	})
	controllers := controlPlane && !cp.ControllerManager.Disabled
	add(controllers, check{
		name: controllersWork, needs: serverReady, run: c.canaryStage(node, created), slow: true,
		grace: 45 * time.Second, causes: causes{rollout.ControllerManager, rollout.APIServer, rollout.Etcd, rollout.Manifests},
	})
	scheduler := controllers && !cp.Scheduler.Disabled
	add(scheduler, check{
		name: schedulerWorks, needs: controllersWork, run: c.canaryStage(node, considered), slow: true,
		grace: 30 * time.Second, causes: causes{rollout.Scheduler, rollout.APIServer, rollout.Etcd, rollout.Manifests},
	})
	add(scheduler && registered, check{
		name: "a new pod runs", subject: cni, needs: schedulerWorks, run: c.canaryStage(node, running), slow: true, needsUncordoned: true,
		grace: 40 * time.Second, causes: append(causes{rollout.Kubelet}, rollout.Parts...),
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

// canTest reports whether the checks would reveal a bad change to a part of the config. They would
// not while a program that it depends on is down, or while another node is the leader.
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
		// An object is not applied until all control planes want the same text for it.
		return apiAnswers() && !slices.ContainsFunc(resources.ManifestObjects.List(c.view), func(object resources.Item[resources.ObjectStatus]) bool {
			return object.Spec.State == resources.ObjectDeferred
		})
	default:
		return true
	}
}
