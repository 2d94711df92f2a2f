# What the agent of commit 29930fd wrote for the config in fromLastRelease, to be applied as
# field manager "thole". The built-in objects are left out, and so are old-helm and old-job,
# as if they had been deleted since.
apiVersion: v1
kind: ConfigMap
metadata:
  name: thole-manifests-a
  namespace: kube-system
  labels: {thole.dev/inventory: manifests}
  annotations: {thole.dev/heartbeat: "2026-12-29T08:46:53.930166133Z"}
data:
  objects: |
    [{"kind":"ConfigMap","name":"old-tuned","version":"v1","manifest":"99-app","digest":"fd9cea248dcb851a55774e9e"},
    {"kind":"ConfigMap","name":"old-edited","version":"v1","manifest":"99-app","digest":"d7e91506aa280906aca113f2"},
    {"kind":"ConfigMap","name":"old-removed","version":"v1","manifest":"99-app","digest":"6c7735c7a865fca2fa14f03c"},
    {"kind":"ConfigMap","name":"old-helm","version":"v1","manifest":"99-app","digest":"acb218808301af332c8ba9ef","takenBy":"Helm"},
    {"group":"batch","kind":"Job","name":"old-job","version":"v1","manifest":"99-app","digest":"648ba02efa4bd4db3e1f461b","ran":true},
    {"kind":"ConfigMap","name":"old-protected","version":"v1","manifest":"99-app","digest":"3cb6a9f2f95476fe925c9e0c","retired":true}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: old-tuned
  annotations: {thole.dev/digest: fd9cea248dcb851a55774e9e}
data: {a: x}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: old-edited
  annotations: {thole.dev/digest: d7e91506aa280906aca113f2}
data: {a: x, b: x}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: old-removed
  annotations: {thole.dev/digest: 6c7735c7a865fca2fa14f03c}
data: {a: x}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: old-protected
  annotations: {thole.dev/digest: 3cb6a9f2f95476fe925c9e0c, thole.dev/prune: "false"}
data: {a: x}
