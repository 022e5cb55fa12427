{{- $component := dict "root" . "component" "webhook" }}
{{- $ports := include "pgkeel.webhook.ports" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgkeel-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  # Time for a ready pod's address to reach the proxies, before an old pod stops or `--wait` ends.
  minReadySeconds: 2
  strategy:
    {{- if .Values.webhook.hostNetwork }}
    # No node may have the ports free until an old pod has gone.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "pgkeel.selector" "webhook" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pgkeel.selector" "webhook" | nindent 8 }}
      annotations: {{ toJson .Values.webhook.podAnnotations }}
    spec:
      {{- include "pgkeel.podSpec" $component | nindent 6 }}
      {{- if .Values.webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: webhook
          {{- include "pgkeel.container" $component | nindent 10 }}
          command: [/pgkeel-webhook]
          args:
            - --namespace={{ .Release.Namespace }}
            - --port={{ $ports.https }}
            - --probe-port={{ $ports.health }}
            {{- with include "pgkeel.webhook.certificateSecret" . }}
            - {{ printf "--certificate-secret=%s" . | quote }}
            {{- else }}
            - --authority-seconds={{ int64 .Values.webhook.tls.authoritySeconds }}
            - --certificate-seconds={{ int64 .Values.webhook.tls.certificateSeconds }}
            {{- end }}
          env:
            - {name: PGKEEL_LOG, value: {{ .Values.logLevel | quote }}}
            # glibc is to return the memory of a large review at once, and to keep the small blocks of a usual one.
            - name: GLIBC_TUNABLES
              value: glibc.malloc.mmap_threshold=131072:glibc.malloc.tcache_count=128
          ports:
            - {name: https, containerPort: {{ $ports.https }}}
            - {name: health, containerPort: {{ $ports.health }}}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: pgkeel-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" . | nindent 4 }}
spec:
  selector: {{- include "pgkeel.selector" "webhook" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgkeel-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pgkeel.selector" "webhook" | nindent 6 }}
