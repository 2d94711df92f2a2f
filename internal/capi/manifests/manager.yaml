apiVersion: v1
kind: Namespace
metadata:
  name: thole-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: thole-capi-manager, namespace: thole-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: thole-capi-manager}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [tholeclusters]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [tholehosts, tholemachines]
    verbs: [get, list, watch, update]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [tholeclusters/status, tholehosts/status, tholemachines/status]
    verbs: [update]
  # Bootstrap Secrets and the hosts' credentials, each by a name that an object gives.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: thole-capi-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: thole-capi-manager}
subjects: [{kind: ServiceAccount, name: thole-capi-manager, namespace: thole-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: thole-capi-manager, namespace: thole-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # A new leader says so in an Event.
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: thole-capi-manager, namespace: thole-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: thole-capi-manager}
subjects: [{kind: ServiceAccount, name: thole-capi-manager, namespace: thole-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: thole-capi-manager, namespace: thole-system}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: thole-capi-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: thole-capi-manager}
    spec:
      serviceAccountName: thole-capi-manager
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      containers:
        - name: manager
          args: [capi, manager, --leader-elect, "--metrics-listen=:8080", "--health-listen=:9440"]
          ports: [{name: metrics, containerPort: 8080}, {name: health, containerPort: 9440}]
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
