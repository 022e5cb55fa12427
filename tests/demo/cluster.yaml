# What `make demo CONTEXT=NAME` creates. It is small enough for one node with two CPUs.
apiVersion: pgkeel.dev/v1
kind: PgCluster
metadata:
  name: shop
spec:
  replicas: 2
  image: postgres:17
  storage:
    size: 1Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  pooler: {mode: Transaction, replicas: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 999
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: client
      image: postgres:17
      command: [sleep, infinity]
      env:
        - {name: URI, valueFrom: {secretKeyRef: {name: shop-app, key: pooler-uri}}}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
