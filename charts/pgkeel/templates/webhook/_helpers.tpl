{{/* The Secret with a certificate that someone else issues. Empty if the webhook issues its own. */}}
{{- define "pgkeel.webhook.certificateSecret" -}}
{{- $tls := .Values.webhook.tls -}}
{{- if and $tls.secretName $tls.certManager.enabled -}}
{{- fail "webhook.tls: secretName and certManager.enabled are two sources of one certificate. Set only one." -}}
{{- end -}}
{{- ternary "pgkeel-webhook-tls" $tls.secretName $tls.certManager.enabled -}}
{{- end }}

{{/* What all webhooks share. Takes "root" and "path". The pods fill in caBundle. */}}
{{- define "pgkeel.webhook.call" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
clientConfig:
  service: {name: pgkeel-webhook, namespace: {{ .root.Release.Namespace | quote }}, path: {{ .path }}, port: 443}
{{- with .root.Values.watchNamespaces }}
namespaceSelector:
  matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
{{- end }}
{{- end }}

{{/* The metadata of both webhook configurations. */}}
{{- define "pgkeel.webhook.metadata" -}}
name: pgkeel
labels: {{- include "pgkeel.labels" . | nindent 2 }}
annotations:
  # Otherwise AKS edits each namespaceSelector, which Helm and GitOps tools take for a conflict.
  admissions.enforcer/disabled: "true"
{{- end }}

{{/* The pods' ports, as YAML. A private GKE cluster's API server reaches only 443 and 10250. */}}
{{- define "pgkeel.webhook.ports" -}}
{{- $values := .Values.webhook -}}
{{- $onHost := not (empty $values.hostNetwork) -}}
{{- $https := $values.port | default (ternary 10280 10250 $onHost) | int -}}
{{- $health := $values.healthPort | default (ternary 10281 8080 $onHost) | int -}}
{{- range $field, $port := dict "port" $https "healthPort" $health -}}
{{- if and $onHost (eq $port 10250) -}}
{{- fail (printf "webhook.%s: with hostNetwork, 10250 is the kubelet's. Remove the value, or use a port that is free on the nodes." $field) -}}
{{- end -}}
{{- end -}}
{{- if eq $https $health -}}
{{- fail (printf "webhook.port: %d is also webhook.healthPort. Use two different ports." $https) -}}
{{- end -}}
https: {{ $https }}
health: {{ $health }}
{{- end }}
