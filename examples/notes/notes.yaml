# A note that is kept in a database, and served through an Ingress. It needs all four add-ons,
# and NetworkPolicies:
#
#   thole cluster create --addon storage --addon metrics --addon ingress --network-policies
#   kubectl apply -f notes.yaml
#   address=$(kubectl -n notes get ingress web -o jsonpath='{.status.loadBalancer.ingress[0].ip}')
#   curl -d 'buy milk' http://$address/cgi-bin/note
#   curl http://$address/cgi-bin/note
apiVersion: v1
kind: Namespace
metadata: {name: notes}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: notes}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: etcd
          image: registry.k8s.io/etcd:v3.6.17
          command: [etcd, --data-dir=/data/etcd, "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://db:2379"]
          volumeMounts: [{name: data, mountPath: /data}]
          readinessProbe: {httpGet: {path: /health, port: 2379}, periodSeconds: 2}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: notes}
spec: {selector: {app: db}, ports: [{port: 2379}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web, namespace: notes}
data:
  note: |
    #!/bin/sh
    # etcd's JSON API has keys and values in base64.
    call() { wget -T 5 -qO- --post-data "{\"key\": \"bm90ZQ==\"$2}" "http://db:2379/v3/kv/$1"; }
    fail() { printf 'Status: 503 No database\r\n\r\n'; exit; }
    if [ "$REQUEST_METHOD" = POST ]; then
      call put ", \"value\": \"$(head -c "$CONTENT_LENGTH" | base64 -w 0)\"" >/dev/null || fail
    fi
    answer=$(call range) || fail
    printf 'Content-Type: text/plain\r\n\r\n'
    echo "$answer" | sed -n 's/.*"value":"\([^"]*\)".*/\1/p' | base64 -d
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: notes}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      terminationGracePeriodSeconds: 2
      containers:
        - name: web
          image: docker.io/library/busybox:1.37.0
          command: [httpd, -f, -p, "8080", -h, /www]
          volumeMounts: [{name: scripts, mountPath: /www/cgi-bin}]
          resources: {requests: {cpu: 20m}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes: [{name: scripts, configMap: {name: web, defaultMode: 0555}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: notes}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: notes}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: notes}
spec:
  rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]
---
# Only the web pods reach the database.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: notes}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 2379}]}]
---
# Only Traefik reaches the web pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: notes}
spec:
  podSelector: {matchLabels: {app: web}}
  ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}}]}]
