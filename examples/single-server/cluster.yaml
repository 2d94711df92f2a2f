# yaml-language-server: $schema=../../docs/cluster.schema.json
name: single
endpoint: https://192.0.2.11:6443
kubernetesVersion: 1.34.3
patches:
  - cluster: {allowSchedulingOnControlPlanes: true}
nodes:
  - {address: 192.0.2.11, role: controlplane}
