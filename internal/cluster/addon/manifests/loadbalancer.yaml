apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: default, namespace: metallb-system}
spec:
  addresses: [ADDRESSES]
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: default, namespace: metallb-system}
spec: {ipAddressPools: [default]}
---
# The speakers use their hosts' network.
apiVersion: v1
kind: Namespace
metadata:
  name: metallb-system
  labels: {pod-security.kubernetes.io/enforce: privileged, pod-security.kubernetes.io/warn: privileged, pod-security.kubernetes.io/audit: privileged}
  annotations: {thole.dev/prune: "true"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: metallb-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: speaker, namespace: metallb-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "thole:addon:loadbalancer"}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [metallb.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "thole:addon:loadbalancer"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "thole:addon:loadbalancer"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}, {kind: ServiceAccount, name: speaker, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "thole:addon:loadbalancer:controller"}
rules: [{apiGroups: [""], resources: [services/status], verbs: [update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "thole:addon:loadbalancer:controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "thole:addon:loadbalancer:controller"}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: metallb, namespace: metallb-system}
rules:
  - {apiGroups: [""], resources: [configmaps, pods, secrets], verbs: [get, list, watch]}
  - {apiGroups: [metallb.io], resources: [configurationstates, servicebgpstatuses, servicel2statuses, "*/status"], verbs: [create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metallb, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: metallb}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}, {kind: ServiceAccount, name: speaker, namespace: metallb-system}]
---
# The controller makes the Secret with which the speakers know each other.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller, namespace: metallb-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [controller], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: metallb-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: metallb-system}
spec:
  # Two controllers could give out one address twice.
  strategy: {type: Recreate}
  selector: {matchLabels: {thole.dev/addon: loadbalancer, component: controller}}
  template:
    metadata: {labels: {thole.dev/addon: loadbalancer, component: controller}}
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: quay.io/metallb/controller:v0.16.2
          args: [--port=0, --webhook-mode=disabled, --disable-cert-rotation, --deployment=controller, --ml-secret-name=memberlist]
          env: [{name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          readinessProbe: {httpGet: {path: /readyz, port: 17472}, periodSeconds: 2}
          resources: {requests: {cpu: 10m, memory: 48Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: speaker, namespace: metallb-system}
spec:
  selector: {matchLabels: {thole.dev/addon: loadbalancer, component: speaker}}
  template:
    metadata: {labels: {thole.dev/addon: loadbalancer, component: speaker}}
    spec:
      serviceAccountName: speaker
      priorityClassName: system-node-critical
      hostNetwork: true
      terminationGracePeriodSeconds: 5
      securityContext: {seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: speaker
          image: quay.io/metallb/speaker:v0.16.2
          # Control planes have the label exclude-from-external-load-balancers. One that runs
          # workloads, and so a speaker, may be the only node.
          args: [--port=0, --ignore-exclude-lb, "--ml-labels=component=speaker", --ml-secret-key-path=/etc/memberlist]
          env:
            - {name: METALLB_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: METALLB_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: METALLB_ML_BIND_ADDR, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          volumeMounts: [{name: memberlist, mountPath: /etc/memberlist}]
          readinessProbe: {httpGet: {host: 127.0.0.1, path: /readyz, port: 17472}, periodSeconds: 2}
          resources: {requests: {cpu: 10m, memory: 48Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [NET_RAW]}}
      volumes: [{name: memberlist, secret: {secretName: memberlist}}]
