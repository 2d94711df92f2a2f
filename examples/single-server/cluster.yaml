# yaml-language-server: $schema=../../docs/cluster.schema.json
name: single
endpoint: https://192.0.2.11:6443
kubernetesVersion: 1.34.3
patches:
  - cluster: {allowSchedulingOnControlPlanes: true}
# For a host that lacks Thole: the packages from 'make dist'.
install: {release: ../../dist, flags: [--open-firewall]}
nodes:
  - {address: 192.0.2.11, role: controlplane, ssh: admin@192.0.2.11}
