{{- if (.Values.networkPolicy).enabled }}
{{- $values := .Values.networkPolicy }}
{{- $webhook := include "pgkeel.webhook.ports" . | fromYaml }}
{{- range $component, $health := dict "operator" 8080 "webhook" $webhook.health }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pgkeel-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pgkeel.selector" $component | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $health }}}]
      {{- with $values.monitoring }}
      from: {{ toJson . }}
      {{- end }}
    {{- if eq $component "webhook" }}
    - ports: [{protocol: TCP, port: {{ $webhook.https }}}]
      {{- with $values.apiServer }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress:
    # The API server has no label, and its addresses change.
    - ports:
        {{- range required "networkPolicy.apiServerPorts: is missing. Upgrade with --reset-then-reuse-values, or set it." $values.apiServerPorts }}
        - {protocol: TCP, port: {{ int . }}}
        {{- end }}
    # AKS may give pods the API server by name. OpenShift's DNS pods listen on 5353.
    - ports:
        {{- range list 53 5353 }}
        - {protocol: UDP, port: {{ . }}}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
{{- end }}
{{- end }}
