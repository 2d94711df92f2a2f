package podnet

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// ClusterCNI reads which CNI the control planes have announced, on a worker whose config names none.
// Only an announcement counts: a missing one must not take down a network that works.
func ClusterCNI(hostLedger *ledger.Ledger, nodes *kube.Nodes) reconcile.Controller {
	announced := kube.NewCache(func(announcement *corev1.ConfigMap) string { return announcement.Data[render.CNIKey] })
	changes := announced.Subscribe(func(name string) any { return name })
	readiness := nodes.Subscribe(func(node kube.Node) any { return node.Ready })
	return reconcile.Controller{
		Name:    "cluster-cni",
		Inputs:  []resources.Ref{resources.Model, resources.HostFacts, resources.KubeAccess},
		Outputs: []resources.Ref{resources.ClusterCNI},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			changes.Take(p.Wake)
			readiness.Take(p.Wake)
			model, access := resources.Model.Get(p), resources.KubeAccess.Get(p)
			if model == nil || access == nil || model.Network.CNI != config.ClusterCNI || model.Kubelet.SkipRegistration {
				announced.Clear()
				return nil
			}
			_, err := reconcile.Watch(p, "watch", *access, kube.ConfigMapsIn(metav1.NamespaceSystem), kube.Named(render.CNIConfigMap), announced)
			if names := announced.All(); len(names) > 0 && names[0] != "" {
				resources.ClusterCNI.Put(p, resources.CNI{Name: names[0]})
				return nil
			}

			// Control planes that run Talos announce nothing, and a pod of theirs connects this node.
			self, _ := nodes.Get(render.Node{Model: model, Host: *resources.HostFacts.Get(p)}.Name())
			if self.Ready && !slices.ContainsFunc(hostLedger.Records(), func(record ledger.Record) bool { return record.Owner == owner }) {
				return nil
			}
			if err != nil && !apierrors.IsForbidden(err) {
				return fmt.Errorf("read the cluster's CNI: %w", err)
			}
			return reconcile.Waiting("the control planes to name the cluster's CNI in the ConfigMap kube-system/%s; if they run an older Thole, upgrade them", render.CNIConfigMap)
		},
	}
}
