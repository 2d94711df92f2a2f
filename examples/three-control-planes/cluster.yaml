# yaml-language-server: $schema=../../docs/cluster.schema.json
name: prod
# The virtual IP of patches/endpoint.yaml.
endpoint: https://192.0.2.100:6443
kubernetesVersion: 1.34.3
controlPlanePatches: [patches/endpoint.yaml]
# For the hosts that lack Thole: the packages from 'make dist'.
install: {release: ../../dist, flags: [--open-firewall]}
nodes:
  - {address: 192.0.2.11, role: controlplane, ssh: admin@192.0.2.11}
  - {address: 192.0.2.12, role: controlplane, ssh: admin@192.0.2.12}
  - {address: 192.0.2.13, role: controlplane, ssh: admin@192.0.2.13}
  - {address: 192.0.2.21, role: worker, ssh: admin@192.0.2.21}
  - address: 192.0.2.22
    role: worker
    ssh: admin@192.0.2.22
    patches:
      - machine: {nodeLabels: {gpu: "true"}}
