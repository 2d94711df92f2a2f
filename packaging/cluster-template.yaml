# A cluster on the TholeHosts of its namespace, with Talos's bootstrap and control plane providers.
# CONTROL_PLANE_ENDPOINT is a free IP address on the hosts' subnet, which the control planes share.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: TholeCluster
    name: ${CLUSTER_NAME}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: ${CLUSTER_NAME}-cp
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: TholeCluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint:
    host: "${CONTROL_PLANE_ENDPOINT}"
    port: 6443
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  name: ${CLUSTER_NAME}-cp
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: TholeMachineTemplate
    name: ${CLUSTER_NAME}-cp
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      talosVersion: ${TALOS_VERSION:=v1.12}
      # Two hosts of a pool may have the same name.
      hostname:
        source: MachineName
      strategicPatches:
        - |
          cluster:
            discovery:
              registries: {kubernetes: {disabled: false}, service: {disabled: true}}
        # A host without this link uses the one that is on the address's subnet.
        - |
          apiVersion: v1alpha1
          kind: Layer2VIPConfig
          name: "${CONTROL_PLANE_ENDPOINT}"
          link: eth0
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: TholeMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-cp
spec:
  template:
    # To keep to some hosts, add: hostSelector: {matchLabels: {size: small}}
    spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: ${CLUSTER_NAME}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: TholeMachineTemplate
        name: ${CLUSTER_NAME}-workers
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec:
      generateType: worker
      talosVersion: ${TALOS_VERSION:=v1.12}
      hostname:
        source: MachineName
      strategicPatches:
        - |
          cluster:
            discovery:
              registries: {kubernetes: {disabled: false}, service: {disabled: true}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: TholeMachineTemplate
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  template:
    spec: {}
