# One control plane at a time has this address.
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 192.0.2.100
link: eth0
