# The benchmark fills in CLUSTER, CLASS, SIZE and REST_PORT.
apiVersion: v1
kind: ServiceAccount
metadata: {name: CLUSTER}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: CLUSTER}
rules:
  - apiGroups: [""]
    resources: [configmaps, endpoints, pods, services]
    verbs: [create, get, list, patch, update, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: CLUSTER}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: CLUSTER}
subjects: [{kind: ServiceAccount, name: CLUSTER}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: CLUSTER}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {cluster-name: CLUSTER}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: CLASS, resources: {requests: {storage: SIZE}}}
  template:
    metadata: {labels: {application: patroni, cluster-name: CLUSTER}}
    spec:
      serviceAccountName: CLUSTER
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {cluster-name: CLUSTER}}}
      # Mode 0640: PostgreSQL refuses a key that everyone can read.
      volumes: [{name: config, secret: {secretName: CLUSTER, defaultMode: 416}}]
      # There is no readiness probe, which could only delay the Service.
      containers:
        - name: postgres
          image: lab.local/patroni:1
          command: [patroni, /config/patroni.yaml]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /pgdata}, {name: config, mountPath: /config}]
          env:
            - {name: PATRONI_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: PATRONI_KUBERNETES_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PATRONI_POSTGRESQL_CONNECT_ADDRESS, value: "$(PATRONI_KUBERNETES_POD_IP):5432"}
            - {name: PATRONI_RESTAPI_CONNECT_ADDRESS, value: "$(PATRONI_KUBERNETES_POD_IP):REST_PORT"}
