package resources

import (
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	"github.com/siderolabs/talos/pkg/machinery/resources/v1alpha1"
)

// The machine.
var (
	MachineStatus = one(runtime.NewMachineStatus)
	Diagnostics   = manyIn(runtime.NamespaceName, runtime.NewDiagnostic)
	Services      = many(v1alpha1.NewService)
	Hostname      = manyIn(network.NamespaceName, network.NewHostnameStatus).ID(network.HostnameID)
	NodeAddresses = manyIn(network.NamespaceName, network.NewNodeAddress)
	ClusterInfo   = one(cluster.NewInfo)
	Disks         = manyIn(block.NamespaceName, block.NewDisk)
)

// Keys and certificates.
var (
	OSRoot         = many(secrets.NewOSRoot).ID(secrets.OSRootID)
	KubernetesRoot = many(secrets.NewKubernetesRoot).ID(secrets.KubernetesRootID)
	EtcdRoot       = many(secrets.NewEtcdRoot).ID(secrets.EtcdRootID)
	APICerts       = one(secrets.NewAPI)
)

// The control plane.
var (
	APIServerConfig          = one(k8s.NewAPIServerConfig)
	AdmissionControlConfig   = one(k8s.NewAdmissionControlConfig)
	AuditPolicyConfig        = one(k8s.NewAuditPolicyConfig)
	AuthorizationConfig      = one(k8s.NewAuthorizationConfig)
	ControllerManagerConfig  = one(k8s.NewControllerManagerConfig)
	SchedulerConfig          = one(k8s.NewSchedulerConfig)
	BootstrapManifestsConfig = one(k8s.NewBootstrapManifestsConfig)
	ExtraManifestsConfig     = one(k8s.NewExtraManifestsConfig)
	Manifests                = manyIn(k8s.ControlPlaneNamespaceName, k8s.NewManifest)
	ManifestStatus           = one(func() *k8s.ManifestStatus { return k8s.NewManifestStatus(k8s.ControlPlaneNamespaceName) })
	Endpoints                = manyIn(k8s.ControlPlaneNamespaceName, k8s.NewEndpoint)

	EtcdSpec   = manyIn(etcd.NamespaceName, etcd.NewSpec).ID(etcd.SpecID)
	EtcdMember = manyIn(etcd.NamespaceName, etcd.NewMember).ID(etcd.LocalMemberID)
)

// The Kubernetes node.
var (
	Nodename              = manyIn(k8s.NamespaceName, k8s.NewNodename).ID(k8s.NodenameID)
	NodeIP                = manyIn(k8s.NamespaceName, k8s.NewNodeIP).ID(k8s.KubeletID)
	NodeStatuses          = manyIn(k8s.NamespaceName, k8s.NewNodeStatus)
	KubeletConfig         = manyIn(k8s.NamespaceName, k8s.NewKubeletConfig).ID(k8s.KubeletID)
	KubeletSpec           = manyIn(k8s.NamespaceName, k8s.NewKubeletSpec).ID(k8s.KubeletID)
	StaticPods            = manyIn(k8s.NamespaceName, k8s.NewStaticPod)
	StaticPodStatuses     = manyIn(k8s.NamespaceName, k8s.NewStaticPodStatus)
	StaticPodServerStatus = manyIn(k8s.NamespaceName, k8s.NewStaticPodServerStatus).ID(k8s.StaticPodServerStatusResourceID)
	KubePrismConfig       = manyIn(k8s.NamespaceName, k8s.NewKubePrismConfig).ID(k8s.KubePrismConfigID)
	KubePrismStatus       = manyIn(k8s.NamespaceName, k8s.NewKubePrismStatuses).ID(k8s.KubePrismStatusesID)
)
