package staticpods

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const settledPeriod = 15 * time.Second

// Statuses publishes the status of a control plane's static pods, as its kubelet reports it, and
// restarts a kubelet that has rejected one. A worker has no credentials that its kubelet would accept.
func Statuses() reconcile.Controller {
	kubelet, kubeletSpec := resources.ServiceStatuses.ID(render.KubeletService), resources.ServiceSpecs.ID(render.KubeletService)
	var (
		poll = reconcile.Backoff{First: 250 * time.Millisecond, Longest: 2 * time.Second}
		// changed is when the wanted pods last changed, or the kubelet started. It takes a while to follow.
		changed time.Time
		seen    string
		readmit readmission
	)
	return reconcile.Controller{
		Name:    "static-pod-statuses",
		Service: render.KubeletService,
		Inputs:  resources.NodeAnd(resources.KubeAccess, resources.StaticPods, resources.APIServerStatus, kubelet, kubeletSpec),
		Outputs: []resources.Ref{resources.StaticPodStatuses, resources.PodAdmissionRestart},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access, wanted := resources.Node(p), resources.KubeAccess.Get(p), p.All(resources.StaticPods.Pointer())
			service := kubelet.Get(p)
			if server := resources.APIServerStatus.Get(p); node == nil || server == nil || !server.HasServed || access == nil || service == nil {
				return nil
			}
			versions := service.Started.String()
			for _, pod := range wanted {
				versions += pod.Metadata().ID() + pod.Metadata().Version().String()
			}
			if versions != seen {
				seen, changed = versions, time.Now()
				poll.Reset()
			}

			pods, err := staticPodsOf(ctx, node.KubeletAPI(), *access)
			if err != nil {
				return fmt.Errorf("read the kubelet's pods: %w", err)
			}
			for _, pod := range pods {
				resources.StaticPodStatuses.ID(pod.Namespace+"/"+pod.Name).Put(p, k8s.StaticPodStatusSpec{PodStatus: render.ToObject(pod.Status)})
			}
			if readmit.observe(pods, kubeletSpec.Version(p), service.Started, time.Now()); !readmit.restarted.IsZero() {
				resources.PodAdmissionRestart.Put(p, resources.RestartRequest{ID: readmit.restarted.String(), Reason: "it has rejected a control plane pod"})
			}
			if len(pods) < len(wanted) || slices.ContainsFunc(pods, unsettled) || time.Since(changed) < settledPeriod {
				p.After(poll.Next())
			}
			p.After(settledPeriod)
			return nil
		},
	}
}

func unsettled(pod corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodSucceeded && !kube.PodReady(&pod)
}

func staticPodsOf(ctx context.Context, kubelet netip.AddrPort, access resources.Access) ([]corev1.Pod, error) {
	security, err := kube.TLS(access)
	if err != nil {
		return nil, err
	}
	// The kubelet's certificate is self-signed, so it is not verified. Nothing secret is sent to
	// it.
	security = &tls.Config{Certificates: security.Certificates, InsecureSkipVerify: true}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}}

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+kubelet.String()+"/pods", nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answers %s", response.Status)
	}
	var list corev1.PodList
	if err := json.NewDecoder(response.Body).Decode(&list); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Annotations[sourceAnnotation] == "api" }), nil
}
