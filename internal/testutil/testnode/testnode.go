// Package testnode makes the Node objects of a large cluster, for benchmarks. No kubelet is behind
// them, and each number gives its own name, address and pod subnet.
package testnode

import (
	"fmt"
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Name returns the name of a Node.
func Name(i int) string { return fmt.Sprint("worker-", i) }

// PodSubnet is in 10.128.0.0/11, and leaves the first subnets to the real nodes.
func PodSubnet(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(129 + i>>8), byte(i), 0}), 24)
}

// New returns a Node that is about as large as that of a kubelet with thirty images.
func New(i int) *corev1.Node {
	name, address := Name(i), netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}).String()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				"beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux", corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", corev1.LabelHostname: name,
			},
			Annotations: map[string]string{
				constants.ClusterNodeIDAnnotation: fmt.Sprintf("%043d", i), constants.NetworkSelfIPsAnnotation: address,
				"volumes.kubernetes.io/controller-managed-attach-detach": "true",
			},
		},
		Spec: corev1.NodeSpec{PodCIDR: PodSubnet(i).String(), PodCIDRs: []string{PodSubnet(i).String()}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}, {Type: corev1.NodeHostName, Address: name}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:   corev1.NodeSystemInfo{OSImage: "Debian GNU/Linux 12 (bookworm)"},
		},
	}
	for image := range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/app@sha256:%064d", image), fmt.Sprint("registry.example/app:", image)}})
	}
	return node
}
