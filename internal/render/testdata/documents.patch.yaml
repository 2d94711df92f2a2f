# What the documents of Talos 1.14 can say, and the main document cannot.
apiVersion: v1alpha1
kind: KubeAPIServerConfig
startupProbes: false
---
apiVersion: v1alpha1
kind: KubeAuthenticationConfig
configuration:
  anonymous:
    enabled: true
    conditions: [{path: /readyz}]
  jwt:
    - issuer: {url: "https://login.example.com", audiences: [kubernetes]}
      claimMappings:
        username: {expression: '"sso:" + claims.sub'}
---
apiVersion: v1alpha1
kind: KubeProxyConfig
config:
  metricsBindAddress: 0.0.0.0:10249
  conntrack: {min: 4096}
resources:
  limits: {memory: 256Mi}
---
# The name "a-b" sorts after "a", so its value counts.
apiVersion: v1alpha1
kind: CRICustomizationConfig
name: a-b
content: |
  [debug]
  level = "warn"
---
apiVersion: v1alpha1
kind: CRICustomizationConfig
name: a
content: |
  [debug]
  level = "trace"
