package kube

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Nodes is the agent's shared cache of the cluster's Nodes.
type Nodes = Cache[*corev1.Node, Node]

// NewNodes returns an empty cache.
func NewNodes() *Nodes { return NewCache(SummarizeNode) }

// Node is the part of a Node object that the agent uses. Heartbeats, images and
// capacities are left out, so they wake nothing and take no memory.
type Node struct {
	Name                string
	UID                 types.UID
	Created             time.Time
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
	Unschedulable       bool
	Ready               bool
	Hostname            string
	OS                  string
	// Addresses are the internal ones, then the external.
	Addresses []netip.Addr
	PodCIDRs  []netip.Prefix
}

// SummarizeNode returns what Thole reads of a Node.
func SummarizeNode(node *corev1.Node) Node {
	summary := Node{
		Name: node.Name, UID: node.UID, Created: node.CreationTimestamp.Time, Labels: node.Labels, Annotations: node.Annotations,
		Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable, OS: node.Status.NodeInfo.OSImage,
		Ready: slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}),
	}
	var external []netip.Addr
	for _, address := range node.Status.Addresses {
		switch addr, err := netip.ParseAddr(address.Address); {
		case address.Type == corev1.NodeHostName:
			summary.Hostname = address.Address
		case address.Type == corev1.NodeInternalIP && err == nil:
			summary.Addresses = append(summary.Addresses, addr)
		case address.Type == corev1.NodeExternalIP && err == nil:
			external = append(external, addr)
		}
	}
	summary.Addresses = append(summary.Addresses, external...)
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			summary.PodCIDRs = append(summary.PodCIDRs, prefix.Masked())
		}
	}
	return summary
}
