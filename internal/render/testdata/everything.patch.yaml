machine:
  env: {https_proxy: "http://user:hunter2@proxy.example.org:3128"}
  sysctls: {net.core.somaxconn: "4096", net/ipv4/conf/eth0.5/rp_filter: "2"}
  sysfs: {kernel.mm.transparent_hugepage.enabled: never}
  kernel: {modules: [{name: nbd, parameters: [nbds_max=4]}]}
  nodeLabels: {rack: a1}
  nodeTaints: {dedicated: "db:NoSchedule"}
  seccompProfiles: [{name: audit.json, value: {defaultAction: SCMP_ACT_LOG}}]
  baseRuntimeSpecOverrides: {process: {rlimits: [{type: RLIMIT_NOFILE, hard: 1024, soft: 1024}]}}
  network:
    nameservers: [198.51.100.1]
    searchDomains: [example.org]
  files:
    - {op: append, path: /etc/example.conf, content: hunter2}
    - op: create
      path: /etc/cri/conf.d/20-customization.part
      content: |
        [plugins."io.containerd.cri.v1.images"]
          discard_unpacked_layers = false
  registries:
    mirrors:
      docker.io: {endpoints: ["https://z.example.org:5000/v2/hub", "http://a.example.org"], overridePath: true}
      "*": {endpoints: ["https://z.example.org:5000"], skipFallback: true}
    config:
      "z.example.org:5000":
        auth: {username: "ci\"\n[x]", password: hunter2}
        tls: {insecureSkipVerify: true}
  controlPlane:
    scheduler: {disabled: true}
  features:
    kubePrism: {enabled: false}
  kubelet:
    image: ghcr.io/siderolabs/kubelet:v1.30.5
    extraArgs: {rotate-server-certificates: "true"}
    extraConfig: {maxPods: 250, systemReserved: {memory: 1Gi}}
    credentialProviderConfig:
      apiVersion: kubelet.config.k8s.io/v1
      kind: CredentialProviderConfig
      providers: [{name: ecr, matchImages: ["*.example.org"], defaultCacheDuration: 1h, apiVersion: credentialprovider.kubelet.k8s.io/v1}]
  pods:
    - {apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: nginx, env: [{name: DB_PASSWORD, value: hunter2}]}]}}
cluster:
  allowSchedulingOnControlPlanes: true
  externalCloudProvider: {enabled: true}
  extraManifests: ["https://example.org/a.yaml?token=hunter2"]
  extraManifestHeaders: {X-Pass: hunter2}
  inlineManifests:
    - name: login
      contents: |
        apiVersion: v1
        kind: List
        items:
          - {apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {anything: hunter2}}
  network:
    cni: {name: none}
    podSubnets: ["fd00:244::/56", 10.244.0.0/16]
    serviceSubnets: ["fd00:96::/112", 10.96.0.0/12]
  coreDNS: {disabled: true}
  proxy: {disabled: true}
  etcd:
    image: registry.k8s.io/etcd:v3.5.21
    advertisedSubnets: [198.51.100.0/24]
  apiServer:
    image: registry.k8s.io/kube-apiserver:v1.30.5
    env: {PRICE: $(5), API_TOKEN: hunter2}
    resources: {limits: {memory: 400Mi}}
    extraVolumes: [{hostPath: /var/example, mountPath: /example, readonly: true}]
    authorizationConfig:
      - type: Webhook
        name: policy
        webhook: {timeout: 3s, subjectAccessReviewVersion: v1, failurePolicy: Deny, connectionInfo: {type: KubeConfigFile, kubeConfigFile: /example/policy}}
  controllerManager:
    image: registry.k8s.io/kube-controller-manager:v1.30.5
    extraArgs: {controllers: "*,-tokencleaner", bind-address: 0.0.0.0}
