# yaml-language-server: $schema=../../docs/cluster.schema.json
name: prod
# The virtual IP of patches/endpoint.yaml.
endpoint: https://192.0.2.100:6443
kubernetesVersion: 1.34.3
controlPlanePatches: [patches/endpoint.yaml]
nodes:
  - {address: 192.0.2.11, role: controlplane}
  - {address: 192.0.2.12, role: controlplane}
  - {address: 192.0.2.13, role: controlplane}
  - {address: 192.0.2.21, role: worker}
  - address: 192.0.2.22
    role: worker
    patches:
      - machine: {nodeLabels: {gpu: "true"}}
