apiVersion: v1
kind: Namespace
metadata:
  name: traefik
  annotations: {thole.dev/prune: "true"}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: traefik}
---
# Traefik reads Secrets for the certificates that Ingresses and Gateways name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "thole:addon:ingress"}
rules:
  - {apiGroups: [""], resources: [configmaps, namespaces, nodes, secrets, services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
  - {apiGroups: [gateway.networking.k8s.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: ["*/status"], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "thole:addon:ingress"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "thole:addon:ingress"}
subjects: [{kind: ServiceAccount, name: traefik, namespace: traefik}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: traefik}
spec:
  selector: {matchLabels: {thole.dev/addon: ingress}}
  template:
    metadata: {labels: {thole.dev/addon: ingress}}
    spec:
      serviceAccountName: traefik
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
        # A Gateway's listener must name the port on which Traefik itself listens.
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]
      containers:
        - name: traefik
          image: docker.io/library/traefik:v3.7.1
          command:
            - traefik
            - --global.checkNewVersion=false
            - --entryPoints.web.address=:80
            - --entryPoints.websecure.address=:443
            - --entryPoints.websecure.http.tls
            - --ping
            - --providers.kubernetesIngress.ingressEndpoint.publishedService=traefik/traefik
            - --providers.kubernetesGateway.statusAddress.service.namespace=traefik
            - --providers.kubernetesGateway.statusAddress.service.name=traefik
          readinessProbe: {httpGet: {path: /ping, port: 8080}, periodSeconds: 2}
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: traefik}
spec:
  type: LoadBalancer
  selector: {thole.dev/addon: ingress}
  ports: [{name: web, port: 80}, {name: websecure, port: 443}]
