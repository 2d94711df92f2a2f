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

  [debug]
  level = 'warn'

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
# Process etcd
apiVersion: thole.dev/v1
args:
- --advertise-client-urls=https://198.51.100.10:2379
- --auto-tls=false
- --cert-file=/var/lib/thole/etcd/server.pem
- --client-cert-auth=true
- --data-dir=/var/lib/etcd
- --feature-gates=InitialCorruptCheck=true,CompactHashCheck=true
- --initial-advertise-peer-urls=https://198.51.100.10:2380
- --initial-cluster=MEMBERS
- --initial-cluster-state=existing
- --key-file=/var/lib/thole/etcd/server.pem
- --listen-client-urls=https://0.0.0.0:2379
- --listen-peer-urls=https://0.0.0.0:2380
- --name=node-1
- --peer-auto-tls=false
- --peer-cert-file=/var/lib/thole/etcd/peer.pem
- --peer-client-cert-auth=true
- --peer-key-file=/var/lib/thole/etcd/peer.pem
- --peer-trusted-ca-file=/var/lib/thole/etcd/ca.crt
- --trusted-ca-file=/var/lib/thole/etcd/ca.crt
- --watch-progress-notify-interval=5s
env: {}
image: registry.k8s.io/etcd:v3.6.17
kind: Process
name: etcd
user: 65524
---
# File /var/lib/thole/etcd/ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/etcd/ca.crt
---
# Certificate /var/lib/thole/etcd/server.pem
apiVersion: thole.dev/v1
commonName: node-1
hosts:
- 127.0.0.1
- 198.51.100.10
- 2001:db8::10
- ::1
- localhost
- node-1
kind: Certificate
organizations: null
path: /var/lib/thole/etcd/server.pem
---
# Certificate /var/lib/thole/etcd/peer.pem
apiVersion: thole.dev/v1
commonName: node-1
hosts:
- 198.51.100.10
- 2001:db8::10
- node-1
kind: Certificate
organizations: null
path: /var/lib/thole/etcd/peer.pem
---
# Certificate /var/lib/thole/etcd/agent.pem
apiVersion: thole.dev/v1
commonName: thole
hosts: null
kind: Certificate
organizations: null
path: /var/lib/thole/etcd/agent.pem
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
  registerWithTaints:
  - effect: NoSchedule
    key: node-role.kubernetes.io/control-plane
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
    memory: 512Mi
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
# Static pod kube-apiserver
apiVersion: v1
kind: Pod
metadata:
  annotations:
    talos.dev/secrets-version: RANDOM
  labels:
    app.kubernetes.io/component: control-plane
    app.kubernetes.io/managed-by: Thole
    app.kubernetes.io/name: kube-apiserver
    app.kubernetes.io/version: v1.34.3
    component: kube-apiserver
    k8s-app: kube-apiserver
    tier: control-plane
  name: kube-apiserver
  namespace: kube-system
spec:
  containers:
  - command:
    - /usr/local/bin/kube-apiserver
    - --admission-control-config-file=/system/config/kubernetes/kube-apiserver/admission-control-config.yaml
    - --advertise-address=$(POD_IP)
    - --allow-privileged=true
    - --api-audiences=https://198.51.100.10:6443
    - --audit-log-maxage=30
    - --audit-log-maxbackup=10
    - --audit-log-maxsize=100
    - --audit-log-path=/var/log/audit/kube/kube-apiserver.log
    - --audit-policy-file=/system/config/kubernetes/kube-apiserver/auditpolicy.yaml
    - --authentication-config=/system/config/kubernetes/kube-apiserver/authentication-config.yaml
    - --authorization-config=/system/config/kubernetes/kube-apiserver/authorization-config.yaml
    - --bind-address=0.0.0.0
    - --client-ca-file=/system/secrets/kubernetes/kube-apiserver/ca.crt
    - --enable-admission-plugins=NodeRestriction
    - --enable-bootstrap-token-RANDOM
    - --encryption-provider-config=/system/secrets/kubernetes/kube-apiserver/encryptionconfig.yaml
    - --etcd-cafile=/system/secrets/kubernetes/kube-apiserver/etcd-client-ca.crt
    - --etcd-certfile=/system/secrets/kubernetes/kube-apiserver/etcd-client.pem
    - --etcd-keyfile=/system/secrets/kubernetes/kube-apiserver/etcd-client.pem
    - --etcd-servers=https://127.0.0.1:2379
    - --kubelet-client-certificate=/system/secrets/kubernetes/kube-apiserver/apiserver-kubelet-client.pem
    - --kubelet-client-key=/system/secrets/kubernetes/kube-apiserver/apiserver-kubelet-client.pem
    - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
    - --profiling=false
    - --proxy-client-cert-file=/system/secrets/kubernetes/kube-apiserver/front-proxy-client.pem
    - --proxy-client-key-file=/system/secrets/kubernetes/kube-apiserver/front-proxy-client.pem
    - --requestheader-allowed-names=front-proxy-client
    - --requestheader-client-ca-file=/system/secrets/kubernetes/kube-apiserver/aggregator-ca.crt
    - --requestheader-extra-headers-prefix=X-Remote-Extra-
    - --requestheader-group-headers=X-Remote-Group
    - --requestheader-username-headers=X-Remote-User
    - --secure-port=6443
    - --service-account-issuer=https://198.51.100.10:6443
    - --service-account-key-file=/system/secrets/kubernetes/kube-apiserver/service-account.pub
    - --service-account-signing-key-file=/system/secrets/kubernetes/kube-apiserver/service-account.key
    - --service-cluster-ip-range=10.96.0.0/12
    - --shutdown-delay-duration=500ms
    - --shutdown-watch-termination-grace-period=1s
    - --tls-cert-file=/system/secrets/kubernetes/kube-apiserver/apiserver.pem
    - --tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_AES_256_GCM_SHA384,TLS_CHACHA20_POLY1305_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256
    - --tls-min-version=VersionTLS12
    - --tls-private-key-file=/system/secrets/kubernetes/kube-apiserver/apiserver.pem
    env:
    - name: POD_IP
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    image: registry.k8s.io/kube-apiserver:v1.34.3
    name: kube-apiserver
    readinessProbe:
      periodSeconds: 2
      successThreshold: 4
      tcpSocket:
        host: localhost
        port: 6443
      timeoutSeconds: 15
    resources:
      requests:
        cpu: 200m
        memory: 512Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        add:
        - NET_BIND_SERVICE
        drop:
        - ALL
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /var/log/audit/kube
      name: audit
    - mountPath: /system/secrets/kubernetes/kube-apiserver
      name: secrets
      readOnly: true
    - mountPath: /system/config/kubernetes/kube-apiserver
      name: config
      readOnly: true
  hostNetwork: true
  priority: 2000000000
  priorityClassName: system-cluster-critical
  securityContext:
    runAsGroup: 65521
    runAsNonRoot: true
    runAsUser: 65521
  terminationGracePeriodSeconds: 6
  volumes:
  - hostPath:
      path: /var/log/audit/kube
    name: audit
  - hostPath:
      path: /var/lib/thole/controlplane/kube-apiserver/secrets
    name: secrets
  - hostPath:
      path: /var/lib/thole/controlplane/kube-apiserver/config-b879f1f51d7d1f67
    name: config
status: {}
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/ca.crt
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/encryptionconfig.yaml
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/encryptionconfig.yaml
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/etcd-client-ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/etcd-client-ca.crt
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/aggregator-ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/aggregator-ca.crt
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/service-account.pub
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/service-account.pub
---
# File /var/lib/thole/controlplane/kube-apiserver/secrets/service-account.key
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/secrets/service-account.key
---
# File admission-control-config.yaml of kube-apiserver
apiVersion: thole.dev/v1
content: |
  apiVersion: apiserver.config.k8s.io/v1
  kind: AdmissionConfiguration
  plugins:
  - configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1alpha1
      defaults:
        audit: restricted
        audit-version: latest
        enforce: baseline
        enforce-version: latest
        warn: restricted
        warn-version: latest
      exemptions:
        namespaces:
        - kube-system
        runtimeClasses: []
        usernames: []
      kind: PodSecurityConfiguration
    name: PodSecurity
    path: ""
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/config-b879f1f51d7d1f67/admission-control-config.yaml
---
# File auditpolicy.yaml of kube-apiserver
apiVersion: thole.dev/v1
content: |
  apiVersion: audit.k8s.io/v1
  kind: Policy
  metadata: {}
  rules:
  - level: Metadata
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/config-b879f1f51d7d1f67/auditpolicy.yaml
---
# File authentication-config.yaml of kube-apiserver
apiVersion: thole.dev/v1
content: |
  anonymous:
    conditions:
    - path: /readyz
    enabled: true
  apiVersion: apiserver.config.k8s.io/v1
  jwt:
  - claimMappings:
      groups: {}
      uid: {}
      username:
        expression: '"sso:" + claims.sub'
    issuer:
      audiences:
      - kubernetes
      url: https://login.example.com
  kind: AuthenticationConfiguration
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/config-b879f1f51d7d1f67/authentication-config.yaml
---
# File authorization-config.yaml of kube-apiserver
apiVersion: thole.dev/v1
content: |
  apiVersion: apiserver.config.k8s.io/v1
  authorizers:
  - name: node
    type: Node
  - name: rbac
    type: RBAC
  kind: AuthorizationConfiguration
kind: File
path: /var/lib/thole/controlplane/kube-apiserver/config-b879f1f51d7d1f67/authorization-config.yaml
---
# Certificate /var/lib/thole/controlplane/kube-apiserver/secrets/apiserver.pem
apiVersion: thole.dev/v1
commonName: kube-apiserver
hosts:
- 10.96.0.1
- 127.0.0.1
- 198.51.100.10
- 2001:db8::10
- kubernetes
- kubernetes.default
- kubernetes.default.svc
- kubernetes.default.svc.cluster.local
- localhost
- node-1
kind: Certificate
organizations:
- kube-master
path: /var/lib/thole/controlplane/kube-apiserver/secrets/apiserver.pem
---
# Certificate /var/lib/thole/controlplane/kube-apiserver/secrets/apiserver-kubelet-client.pem
apiVersion: thole.dev/v1
commonName: apiserver-kubelet-client
hosts: null
kind: Certificate
organizations:
- system:masters
path: /var/lib/thole/controlplane/kube-apiserver/secrets/apiserver-kubelet-client.pem
---
# Certificate /var/lib/thole/controlplane/kube-apiserver/secrets/front-proxy-client.pem
apiVersion: thole.dev/v1
commonName: front-proxy-client
hosts: null
kind: Certificate
organizations: null
path: /var/lib/thole/controlplane/kube-apiserver/secrets/front-proxy-client.pem
---
# Certificate /var/lib/thole/controlplane/kube-apiserver/secrets/etcd-client.pem
apiVersion: thole.dev/v1
commonName: kube-apiserver
hosts: null
kind: Certificate
organizations: null
path: /var/lib/thole/controlplane/kube-apiserver/secrets/etcd-client.pem
---
# Static pod kube-controller-manager
apiVersion: v1
kind: Pod
metadata:
  annotations:
    talos.dev/secrets-version: RANDOM
  labels:
    app.kubernetes.io/component: control-plane
    app.kubernetes.io/managed-by: Thole
    app.kubernetes.io/name: kube-controller-manager
    app.kubernetes.io/version: v1.34.3
    component: kube-controller-manager
    k8s-app: kube-controller-manager
    tier: control-plane
  name: kube-controller-manager
  namespace: kube-system
spec:
  containers:
  - command:
    - /usr/local/bin/kube-controller-manager
    - --allocate-node-cidrs=true
    - --authentication-kubeconfig=/system/secrets/kubernetes/kube-controller-manager/kubeconfig
    - --authorization-kubeconfig=/system/secrets/kubernetes/kube-controller-manager/kubeconfig
    - --bind-address=127.0.0.1
    - --cluster-cidr=10.244.0.0/16
    - --cluster-signing-cert-file=/system/secrets/kubernetes/kube-controller-manager/ca.crt
    - --cluster-signing-key-file=/system/secrets/kubernetes/kube-controller-manager/ca.key
    - --configure-cloud-routes=false
    - --controllers=*,tokencleaner
    - --kube-api-burst=200
    - --kube-api-qps=100
    - --kubeconfig=/system/secrets/kubernetes/kube-controller-manager/kubeconfig
    - --leader-elect=true
    - --leader-elect-lease-duration=25s
    - --leader-elect-renew-deadline=20s
    - --profiling=false
    - --root-ca-file=/system/secrets/kubernetes/kube-controller-manager/accepted-cas.crt
    - --service-account-private-key-file=/system/secrets/kubernetes/kube-controller-manager/service-account.key
    - --service-cluster-ip-range=10.96.0.0/12
    - --tls-cert-file=/system/secrets/kubernetes/kube-controller-manager/server.pem
    - --tls-min-version=VersionTLS13
    - --tls-private-key-file=/system/secrets/kubernetes/kube-controller-manager/server.pem
    - --use-service-account-credentials=true
    env:
    - name: POD_IP
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    livenessProbe:
      httpGet:
        host: localhost
        path: /healthz
        port: 10257
        scheme: HTTPS
      timeoutSeconds: 15
    name: kube-controller-manager
    resources:
      requests:
        cpu: 50m
        memory: 256Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 120
      httpGet:
        host: localhost
        path: /healthz
        port: 10257
        scheme: HTTPS
      periodSeconds: 1
    volumeMounts:
    - mountPath: /system/secrets/kubernetes/kube-controller-manager
      name: secrets
      readOnly: true
  hostNetwork: true
  priority: 2000000000
  priorityClassName: system-cluster-critical
  securityContext:
    runAsGroup: 65522
    runAsNonRoot: true
    runAsUser: 65522
  volumes:
  - hostPath:
      path: /var/lib/thole/controlplane/kube-controller-manager/secrets
    name: secrets
status: {}
---
# File /var/lib/thole/controlplane/kube-controller-manager/secrets/accepted-cas.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/accepted-cas.crt
---
# File /var/lib/thole/controlplane/kube-controller-manager/secrets/kubeconfig
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/kubeconfig
---
# File /var/lib/thole/controlplane/kube-controller-manager/secrets/ca.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/ca.crt
---
# File /var/lib/thole/controlplane/kube-controller-manager/secrets/ca.key
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/ca.key
---
# File /var/lib/thole/controlplane/kube-controller-manager/secrets/service-account.key
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/service-account.key
---
# Certificate /var/lib/thole/controlplane/kube-controller-manager/secrets/client.pem
apiVersion: thole.dev/v1
commonName: system:kube-controller-manager
hosts: null
kind: Certificate
organizations:
- system:kube-controller-manager
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/client.pem
---
# Certificate /var/lib/thole/controlplane/kube-controller-manager/secrets/server.pem
apiVersion: thole.dev/v1
commonName: kube-controller-manager
hosts:
- kube-controller-manager
kind: Certificate
organizations: null
path: /var/lib/thole/controlplane/kube-controller-manager/secrets/server.pem
---
# Static pod kube-scheduler
apiVersion: v1
kind: Pod
metadata:
  annotations:
    talos.dev/secrets-version: RANDOM
  labels:
    app.kubernetes.io/component: control-plane
    app.kubernetes.io/managed-by: Thole
    app.kubernetes.io/name: kube-scheduler
    app.kubernetes.io/version: v1.34.3
    component: kube-scheduler
    k8s-app: kube-scheduler
    tier: control-plane
  name: kube-scheduler
  namespace: kube-system
spec:
  containers:
  - command:
    - /usr/local/bin/kube-scheduler
    - --authentication-kubeconfig=/system/secrets/kubernetes/kube-scheduler/kubeconfig
    - --authentication-tolerate-lookup-failure=false
    - --authorization-kubeconfig=/system/secrets/kubernetes/kube-scheduler/kubeconfig
    - --bind-address=127.0.0.1
    - --config=/system/config/kubernetes/kube-scheduler/scheduler-config.yaml
    - --leader-elect=true
    - --profiling=false
    - --tls-cert-file=/system/secrets/kubernetes/kube-scheduler/server.pem
    - --tls-min-version=VersionTLS13
    - --tls-private-key-file=/system/secrets/kubernetes/kube-scheduler/server.pem
    env:
    - name: POD_IP
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    image: registry.k8s.io/kube-scheduler:v1.34.3
    livenessProbe:
      httpGet:
        host: localhost
        path: /livez
        port: 10259
        scheme: HTTPS
      timeoutSeconds: 15
    name: kube-scheduler
    readinessProbe:
      httpGet:
        host: localhost
        path: /readyz
        port: 10259
        scheme: HTTPS
      periodSeconds: 2
      timeoutSeconds: 15
    resources:
      requests:
        cpu: 10m
        memory: 64Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 120
      httpGet:
        host: localhost
        path: /livez
        port: 10259
        scheme: HTTPS
      periodSeconds: 1
    volumeMounts:
    - mountPath: /system/secrets/kubernetes/kube-scheduler
      name: secrets
      readOnly: true
    - mountPath: /system/config/kubernetes/kube-scheduler
      name: config
      readOnly: true
  hostNetwork: true
  priority: 2000000000
  priorityClassName: system-cluster-critical
  securityContext:
    runAsGroup: 65523
    runAsNonRoot: true
    runAsUser: 65523
  volumes:
  - hostPath:
      path: /var/lib/thole/controlplane/kube-scheduler/secrets
    name: secrets
  - hostPath:
      path: /var/lib/thole/controlplane/kube-scheduler/config-7bca1a45e8a1996c
    name: config
status: {}
---
# File /var/lib/thole/controlplane/kube-scheduler/secrets/accepted-cas.crt
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-scheduler/secrets/accepted-cas.crt
---
# File /var/lib/thole/controlplane/kube-scheduler/secrets/kubeconfig
apiVersion: thole.dev/v1
content: <secret>
kind: File
path: /var/lib/thole/controlplane/kube-scheduler/secrets/kubeconfig
---
# File scheduler-config.yaml of kube-scheduler
apiVersion: thole.dev/v1
content: |
  apiVersion: kubescheduler.config.k8s.io/v1
  clientConnection:
    acceptContentTypes: ""
    burst: 0
    contentType: ""
    kubeconfig: /system/secrets/kubernetes/kube-scheduler/kubeconfig
    qps: 0
  kind: KubeSchedulerConfiguration
  leaderElection:
    leaderElect: null
    leaseDuration: 25s
    renewDeadline: 20s
    resourceLock: ""
    resourceName: ""
    resourceNamespace: ""
    retryPeriod: 0s
kind: File
path: /var/lib/thole/controlplane/kube-scheduler/config-7bca1a45e8a1996c/scheduler-config.yaml
---
# Certificate /var/lib/thole/controlplane/kube-scheduler/secrets/client.pem
apiVersion: thole.dev/v1
commonName: system:kube-scheduler
hosts: null
kind: Certificate
organizations:
- system:kube-scheduler
path: /var/lib/thole/controlplane/kube-scheduler/secrets/client.pem
---
# Certificate /var/lib/thole/controlplane/kube-scheduler/secrets/server.pem
apiVersion: thole.dev/v1
commonName: kube-scheduler
hosts:
- kube-scheduler
kind: Certificate
organizations: null
path: /var/lib/thole/controlplane/kube-scheduler/secrets/server.pem
---
# NodeMetadata of this node
annotations: null
apiVersion: thole.dev/v1
kind: NodeMetadata
labels:
  node-role.kubernetes.io/control-plane: ""
  node.kubernetes.io/exclude-from-external-load-balancers: ""
taints:
- effect: NoSchedule
  key: node-role.kubernetes.io/control-plane
---
# Secret kube-system/bootstrap-token-RANDOM of manifest 00-kubelet-bootstrapping-token
apiVersion: v1
data:
  auth-extra-groups: <secret>
  token-id: <secret>
  token-secret: <secret>
  usage-bootstrap-authentication: <secret>
kind: Secret
metadata:
  name: bootstrap-token-RANDOM
  namespace: kube-system
type: bootstrap.kubernetes.io/token
---
# ClusterRoleBinding system-bootstrap-approve-node-client-csr of manifest 01-csr-approver-role-binding
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system-bootstrap-approve-node-client-csr
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:nodeclient
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:nodes
---
# ClusterRoleBinding system-bootstrap-node-bootstrapper of manifest 01-csr-node-bootstrap
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system-bootstrap-node-bootstrapper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-bootstrapper
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:bootstrappers:nodes
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# ClusterRoleBinding system-bootstrap-node-renewal of manifest 01-csr-renewal-role-binding
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system-bootstrap-node-renewal
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# ConfigMap kube-system/thole-cni of manifest 02-thole-cni
apiVersion: v1
data:
  name: flannel
kind: ConfigMap
metadata:
  name: thole-cni
  namespace: kube-system
---
# Role kube-system/thole-cni of manifest 02-thole-cni
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: thole-cni
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - thole-cni
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
# RoleBinding kube-system/thole-cni of manifest 02-thole-cni
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: thole-cni
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: thole-cni
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# Role kube-system/thole-network-policies of manifest 02-thole-cni
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: thole-network-policies
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - thole-network-policies
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
# RoleBinding kube-system/thole-network-policies of manifest 02-thole-cni
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: thole-network-policies
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: thole-network-policies
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# ClusterRole thole:node-reader of manifest 02-thole-node-reader
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: thole:node-reader
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
---
# ClusterRoleBinding thole:node-reader of manifest 02-thole-node-reader
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: thole:node-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: thole:node-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# ServiceAccount kube-system/kube-proxy of manifest 10-kube-proxy
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-proxy
  namespace: kube-system
---
# ClusterRoleBinding kube-proxy of manifest 10-kube-proxy
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-proxier
subjects:
- kind: ServiceAccount
  name: kube-proxy
  namespace: kube-system
---
# ConfigMap kube-system/kube-proxy-da57fff35e4cb2aa of manifest 10-kube-proxy
apiVersion: v1
data:
  config.yaml: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    bindAddress: ""
    bindAddressHardFail: false
    clientConnection:
      acceptContentTypes: ""
      burst: 0
      contentType: ""
      kubeconfig: /etc/kubernetes/kubeconfig
      qps: 0
    clusterCIDR: 10.244.0.0/16
    configSyncPeriod: 0s
    conntrack:
      maxPerCore: 0
      min: 4096
      tcpBeLiberal: false
      tcpCloseWaitTimeout: null
      tcpEstablishedTimeout: null
      udpStreamTimeout: 0s
      udpTimeout: 0s
    detectLocal:
      bridgeInterface: ""
      interfaceNamePrefix: ""
    detectLocalMode: ""
    enableProfiling: false
    healthzBindAddress: ""
    hostnameOverride: ""
    iptables:
      localhostNodePorts: null
      masqueradeAll: false
      masqueradeBit: null
      minSyncPeriod: 0s
      syncPeriod: 0s
    ipvs:
      excludeCIDRs: null
      minSyncPeriod: 0s
      scheduler: ""
      strictARP: false
      syncPeriod: 0s
      tcpFinTimeout: 0s
      tcpTimeout: 0s
      udpTimeout: 0s
    kind: KubeProxyConfiguration
    logging:
      flushFrequency: 0
      options:
        json:
          infoBufferSize: "0"
        text:
          infoBufferSize: "0"
      verbosity: 0
    metricsBindAddress: 0.0.0.0:10249
    mode: nftables
    nftables:
      masqueradeAll: false
      masqueradeBit: null
      minSyncPeriod: 200ms
      syncPeriod: 0s
    nodePortAddresses: null
    oomScoreAdj: null
    portRange: ""
    showHiddenMetricsForVersion: ""
    winkernel:
      enableDSR: false
      forwardHealthCheckVip: false
      networkName: ""
      rootHnsEndpointName: ""
      sourceVip: ""
kind: ConfigMap
metadata:
  name: kube-proxy-da57fff35e4cb2aa
  namespace: kube-system
---
# DaemonSet kube-system/kube-proxy of manifest 10-kube-proxy
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    k8s-app: kube-proxy
    tier: node
  name: kube-proxy
  namespace: kube-system
spec:
  selector:
    matchLabels:
      k8s-app: kube-proxy
      tier: node
  template:
    metadata:
      labels:
        k8s-app: kube-proxy
        tier: node
    spec:
      containers:
      - command:
        - /usr/local/bin/kube-proxy
        - --config=/var/lib/kube-proxy/config.yaml
        - --hostname-override=$(NODE_NAME)
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        image: registry.k8s.io/kube-proxy:v1.34.3
        name: kube-proxy
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 100m
        securityContext:
          privileged: true
        volumeMounts:
        - mountPath: /etc/kubernetes
          name: kubeconfig
          readOnly: true
        - mountPath: /lib/modules
          name: lib-modules
          readOnly: true
        - mountPath: /var/lib/kube-proxy
          name: config
          readOnly: true
      hostNetwork: true
      priorityClassName: system-cluster-critical
      serviceAccountName: kube-proxy
      tolerations:
      - effect: NoSchedule
        operator: Exists
      - effect: NoExecute
        operator: Exists
      volumes:
      - configMap:
          name: kubeconfig-in-cluster
        name: kubeconfig
      - hostPath:
          path: /lib/modules
        name: lib-modules
      - configMap:
          name: kube-proxy-da57fff35e4cb2aa
        name: config
  updateStrategy: {}
---
# ServiceAccount kube-system/coredns of manifest 11-core-dns
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coredns
  namespace: kube-system
---
# ConfigMap kube-system/coredns of manifest 11-core-dns
apiVersion: v1
data:
  Corefile: |
    .:53 {
        errors
        health {
            lameduck 5s
        }
        ready
        prometheus :9153
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
            ttl 30
        }
        forward . /etc/resolv.conf {
            max_concurrent 1000
        }
        cache 30 {
            disable success cluster.local
            disable denial cluster.local
        }
        loop
        reload
        loadbalance
    }
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
---
# ClusterRole system:coredns of manifest 11-core-dns
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:coredns
rules:
- apiGroups:
  - ""
  resources:
  - endpoints
  - services
  - pods
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - get
  - list
  - watch
---
# ClusterRoleBinding system:coredns of manifest 11-core-dns
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:coredns
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:coredns
subjects:
- kind: ServiceAccount
  name: coredns
  namespace: kube-system
---
# Deployment kube-system/coredns of manifest 11-core-dns
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    k8s-app: kube-dns
  name: coredns
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels:
      k8s-app: kube-dns
  strategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        k8s-app: kube-dns
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  k8s-app: kube-dns
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - -conf
        - /etc/coredns/Corefile
        image: registry.k8s.io/coredns/coredns:v1.14.7
        livenessProbe:
          failureThreshold: 5
          httpGet:
            path: /health
            port: 8080
          initialDelaySeconds: 60
          timeoutSeconds: 5
        name: coredns
        ports:
        - containerPort: 53
          name: dns
          protocol: UDP
        - containerPort: 53
          name: dns-tcp
          protocol: TCP
        - containerPort: 9153
          name: metrics
          protocol: TCP
        readinessProbe:
          failureThreshold: 10
          httpGet:
            path: /ready
            port: 8181
          periodSeconds: 1
        resources:
          limits:
            memory: 170Mi
          requests:
            cpu: 100m
            memory: 70Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            add:
            - NET_BIND_SERVICE
            drop:
            - ALL
          readOnlyRootFilesystem: true
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - mountPath: /etc/coredns
          name: config-volume
          readOnly: true
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      serviceAccountName: coredns
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      volumes:
      - configMap:
          name: coredns
        name: config-volume
---
# Service kube-system/kube-dns of manifest 11-core-dns-svc
apiVersion: v1
kind: Service
metadata:
  annotations:
    prometheus.io/port: "9153"
    prometheus.io/scrape: "true"
  labels:
    k8s-app: kube-dns
    kubernetes.io/cluster-service: "true"
    kubernetes.io/name: CoreDNS
  name: kube-dns
  namespace: kube-system
spec:
  clusterIP: 10.96.0.10
  clusterIPs:
  - 10.96.0.10
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - name: dns
    port: 53
    protocol: UDP
    targetPort: 53
  - name: dns-tcp
    port: 53
    protocol: TCP
    targetPort: 53
  - name: metrics
    port: 9153
    protocol: TCP
    targetPort: 9153
  selector:
    k8s-app: kube-dns
---
# ConfigMap kube-system/kubeconfig-in-cluster of manifest 11-kube-config-in-cluster
apiVersion: v1
data:
  kubeconfig: |
    apiVersion: v1
    clusters:
    - cluster:
        certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
        server: https://127.0.0.1:7445
      name: local
    contexts:
    - context:
        cluster: local
        namespace: default
        user: service-account@local
      name: service-account@local
    current-context: service-account@local
    kind: Config
    users:
    - name: service-account@local
      user:
        tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
kind: ConfigMap
metadata:
  name: kubeconfig-in-cluster
  namespace: kube-system
---
# ClusterRole system:talos-nodes of manifest 11-talos-node-rbac-template
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:talos-nodes
rules:
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - get
  - list
  - watch
---
# ClusterRoleBinding system:talos-nodes of manifest 11-talos-node-rbac-template
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:talos-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:talos-nodes
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
