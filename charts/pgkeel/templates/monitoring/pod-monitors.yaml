{{- /* The brackets allow for `--reuse-values` from a release without these values. */}}
{{- if ((.Values.monitoring).podMonitors).enabled }}
{{- $values := .Values.monitoring.podMonitors }}
{{- range $component := list "operator" "webhook" "instances" "poolers" }}
{{- $ofCluster := get (dict "instances" "database" "poolers" "pooler") $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pgkeel-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ include "pgkeel.labelsWith" (dict "root" $ "more" $values.labels) }}
spec:
  {{- if $ofCluster }}
  namespaceSelector: {{ if $.Values.watchNamespaces }}{matchNames: {{ toJson $.Values.watchNamespaces }}}{{ else }}{any: true}{{ end }}
  selector:
    matchLabels:
      pgkeel.dev/component: {{ $ofCluster }}
  {{- else }}
  namespaceSelector: {matchNames: [{{ $.Release.Namespace | quote }}]}
  selector:
    matchLabels: {{- include "pgkeel.selector" $component | nindent 6 }}
  {{- end }}
  podMetricsEndpoints:
    - port: {{ ternary "pgkeel-probe" "health" (not (empty $ofCluster)) }}
      path: /metrics
      {{- with $values.interval }}
      interval: {{ . | quote }}
      {{- end }}
      {{- if eq $component "operator" }}
      # Its series about a cluster carry that cluster's namespace, and not its own.
      honorLabels: true
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: pgkeel-{{ $component }}}
        {{- if $ofCluster }}
        - {action: replace, targetLabel: pgcluster, sourceLabels: [__meta_kubernetes_pod_label_pgkeel_dev_cluster]}
        # The address changes with each new pod.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        {{- end }}
{{- end }}
{{- end }}
