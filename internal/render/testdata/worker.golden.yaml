---
# Kernel settings
apiVersion: thole.dev/v1
kind: Kernel
modules: {}
parameters:
  /proc/sys/kernel/keys/root_maxbytes: "25000000"
  /proc/sys/kernel/keys/root_maxkeys: "1000000"
  /proc/sys/kernel/panic: "10"
  /proc/sys/kernel/panic_on_oops: "1"
  /proc/sys/net/bridge/bridge-nf-call-iptables: "1"
  /proc/sys/net/ipv4/ip_forward: "1"
  /proc/sys/vm/overcommit_memory: "1"
  /proc/sys/vm/panic_on_oom: "0"
---
# Process containerd
apiVersion: thole.dev/v1
args:
- --config=/var/lib/thole/runtime/containerd.toml
env: {}
image: ""
kind: Process
name: containerd
user: 0
---
# File /var/lib/thole/runtime/containerd.toml
apiVersion: thole.dev/v1
content: |
  disabled_plugins = ['io.containerd.internal.v1.opt']
  imports = []
  root = '/var/lib/thole/containerd'
  state = '/run/thole/containerd'
  version = 3

  [grpc]
  address = '/run/thole/containerd.sock'

  [plugins]
  [plugins.'io.containerd.cri.v1.images']
  image_pull_with_sync_fs = true
  use_local_image_pull = true

  [plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = 'registry.k8s.io/pause:3.10.1'

  [plugins.'io.containerd.cri.v1.images'.registry]
  config_path = '/var/lib/thole/runtime/hosts:/etc/containerd/certs.d'

  [plugins.'io.containerd.cri.v1.images'.registry.configs]
  [plugins.'io.containerd.cri.v1.runtime']
  cdi_spec_dirs = ['/etc/cdi', '/var/run/cdi']
  disable_apparmor = false
  disable_hugetlb_controller = false
  enable_cdi = true
  restrict_oom_score_adj = false

  [plugins.'io.containerd.cri.v1.runtime'.cni]
  bin_dirs = ['/opt/cni/bin', 'libexec/thole']
  conf_dir = '/etc/cni/net.d'
  use_internal_loopback = true

  [plugins.'io.containerd.cri.v1.runtime'.containerd]
  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes]
  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
  runtime_path = 'containerd-shim-runc-v2'
  runtime_type = 'io.containerd.runc.v2'

  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
  BinaryName = 'runc'
  Root = '/run/thole/runc'
  SystemdCgroup = true

  [plugins.'io.containerd.nri.v1.nri']
  socket_path = '/run/thole/nri.sock'

  [ttrpc]
  address = '/run/thole/containerd.sock.ttrpc'
kind: File
path: /var/lib/thole/runtime/containerd.toml
---
# Process kubelet
apiVersion: thole.dev/v1
args:
- --bootstrap-kubeconfig=/var/lib/thole/kubelet/bootstrap-kubeconfig
- --cert-dir=/var/lib/kubelet/pki
- --config=/var/lib/thole/kubelet/kubelet.yaml
- --hostname-override=node-1
- --kubeconfig=/var/lib/thole/kubelet/kubeconfig
- --node-ip=198.51.100.10
env: {}
image: ghcr.io/siderolabs/kubelet:v1.34.3
kind: Process
name: kubelet
user: 0
---
# File /var/lib/thole/kubelet/kubelet.yaml
apiVersion: thole.dev/v1
content: |
  address: 0.0.0.0
  apiVersion: kubelet.config.k8s.io/v1beta1
  authentication:
    anonymous:
      enabled: false
    webhook:
      cacheTTL: 0s
      enabled: true
    x509:
      clientCAFile: /var/lib/thole/kubelet/ca.crt
  authorization:
    mode: Webhook
    webhook:
      cacheAuthorizedTTL: 0s
      cacheUnauthorizedTTL: 0s
  cgroupDriver: systemd
  clusterDNS:
  - 10.96.0.10
  clusterDomain: cluster.local
  containerRuntimeEndpoint: unix:///run/thole/containerd.sock
  cpuManagerReconcilePeriod: 0s
  crashLoopBackOff: {}
  evictionPressureTransitionPeriod: 0s
  failSwapOn: false
  fileCheckFrequency: 0s
  httpCheckFrequency: 100ms
  imageMaximumGCAge: 0s
  imageMinimumGCAge: 0s
  kind: KubeletConfiguration
  logging:
    flushFrequency: 0
    format: json
    options:
      json:
        infoBufferSize: "0"
      text:
        infoBufferSize: "0"
    verbosity: 0
  memorySwap: {}
  nodeStatusReportFrequency: 0s
  nodeStatusUpdateFrequency: 0s
  oomScoreAdj: -450
  port: 10250
  protectKernelDefaults: true
  resolvConf: /var/lib/thole/kubelet/resolv.conf
  rotateCertificates: true
  runtimeRequestTimeout: 0s
  seccompDefault: true
  serializeImagePulls: false
  shutdownGracePeriod: 30s
  shutdownGracePeriodCriticalPods: 10s
  staticPodPath: /var/lib/thole/kubelet/pods
  staticPodURL: http://127.0.0.1:PORT/
  staticPodURLHeader:
    Authorization:
    - Bearer TOKEN
  streamingConnectionIdleTimeout: 5m0s
  syncFrequency: 0s
  systemReserved:
    cpu: 50m
    ephemeral-storage: 256Mi
    memory: 384Mi
    pid: "100"
  tlsMinVersion: VersionTLS13
  volumeStatsAggPeriod: 0s
kind: File
path: /var/lib/thole/kubelet/kubelet.yaml
---
# File /var/lib/thole/kubelet/ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/kubelet/ca.crt
---
# File /var/lib/thole/kubelet/resolv.conf
apiVersion: thole.dev/v1
content: |
  nameserver 198.51.100.53
kind: File
path: /var/lib/thole/kubelet/resolv.conf
---
# File /var/lib/thole/kubelet/kubeconfig
apiVersion: thole.dev/v1
content: |
  apiVersion: v1
  clusters:
  - cluster:
      certificate-authority: /var/lib/thole/kubelet/ca.crt
      server: https://127.0.0.1:7445
    name: local
  contexts:
  - context:
      cluster: local
      namespace: default
      user: kubelet@local
    name: kubelet@local
  current-context: kubelet@local
  kind: Config
  users:
  - name: kubelet@local
    user:
      client-certificate: /var/lib/kubelet/pki/kubelet-client-current.pem
      client-key: /var/lib/kubelet/pki/kubelet-client-current.pem
kind: File
path: /var/lib/thole/kubelet/kubeconfig
---
# File /var/lib/thole/kubelet/bootstrap-kubeconfig
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/kubelet/bootstrap-kubeconfig
---
# NodeMetadata of this node
annotations: null
apiVersion: thole.dev/v1
kind: NodeMetadata
labels: {}
taints: null
