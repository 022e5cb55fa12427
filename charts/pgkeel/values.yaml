# The one image that holds the operator, the webhook and the agent. None is published: `make release` builds it.
image:
  # Required, for example registry.example.com/pgkeel. Database pods pull it too.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

pooler:
  # PgBouncer 1.24 or later, for a spec.pooler that names no image. Defaults to the second image of `make image`:
  # image.repository with -pooler, at the same tag. A change restarts no pooler.
  image: ""

# For the two Deployments. Database pods take theirs from spec.pod.imagePullSecrets.
imagePullSecrets: []

# The namespaces in which PgClusters are managed. Empty means all. Listed namespaces must exist.
watchNamespaces: []

# The DNS suffix of the Kubernetes cluster, for the names in certificates.
clusterDomain: cluster.local

# Leaves runAsUser, runAsGroup and fsGroup out of every pod, for a platform that assigns them, as OpenShift does.
# A cluster that has run keeps its ids. See docs/platforms.md.
omitFixedIds: false

networkPolicy:
  # NetworkPolicies for the operator and the webhook. A cluster's come from its spec.networkPolicy.
  enabled: false
  # NetworkPolicy peers that may call the webhook, and read the metrics. Empty means any.
  apiServer: []
  monitoring: []
  # The API server's ports behind the Service `kubernetes`. The policies of clusters use them too.
  apiServerPorts: [443, 6443, 8443]

# A level, or a filter such as "info,kube=debug".
logLevel: info

operator:
  replicas: 2
  # Unless you give requests.memory, it is 32Mi and limits.memory defaults to 512Mi. See docs/install.md.
  resources:
    requests: {cpu: 100m}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

webhook:
  replicas: 2
  # For an API server that reaches nodes, and no pods. Each replica then needs a node of its own.
  hostNetwork: false
  # Default to 10250 and 8080. With hostNetwork they default to 10280 and 10281, since the kubelet has 10250.
  # port: 10250
  # healthPort: 8080
  # By default the webhook issues and renews its own certificate. See docs/admission.md.
  tls:
    authoritySeconds: 315360000
    certificateSeconds: 2592000
    # Or: a TLS Secret of yours in the release's namespace, for pgkeel-webhook.NAMESPACE.svc.
    secretName: ""
    # Or: have cert-manager issue it. Without issuerRef, the chart makes a self-signed Issuer.
    certManager:
      enabled: false
      issuerRef: {}
  # Memory has the same defaults as the operator's.
  resources:
    requests: {cpu: 100m}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The metrics are always served. These objects tell Prometheus and Grafana of them. See docs/monitoring.md.
monitoring:
  # These two need the Prometheus Operator's CRDs. Give them the labels that your Prometheus selects.
  podMonitors:
    enabled: false
    labels: {}
    # Such as 30s. Defaults to Prometheus's own.
    interval: ""
  rules:
    enabled: false
    labels: {}
    # The names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    # Defaults to the release's.
    namespace: ""
    # Defaults to grafana_dashboard: "1".
    labels: {}
    annotations: {}
