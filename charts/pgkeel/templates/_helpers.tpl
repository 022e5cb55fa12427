{{/* Names are fixed: the CRDs, the policies and the webhook registration allow one release in a cluster. */}}

{{- define "pgkeel.image" -}}
{{- $repository := required "image.repository: is required, because no image is published. Build one with `make release` or `make image`, push it, and pass --set image.repository=REGISTRY/pgkeel" .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "pgkeel.labels" -}}
app.kubernetes.io/name: pgkeel
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the component: "operator" or "webhook". */}}
{{- define "pgkeel.selector" -}}
app.kubernetes.io/name: pgkeel
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The part of a pod spec that both Deployments share. Takes (dict "root" . "component" "operator"). */}}
{{- define "pgkeel.podSpec" -}}
{{- $values := index .root.Values .component -}}
serviceAccountName: pgkeel-{{ .component }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not .root.Values.omitFixedIds }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- include "pgkeel.selector" .component | nindent 8 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with index $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Memory's defaults are not in values.yaml, where Helm would put our limit below a user's larger request. */}}
{{- define "pgkeel.resources" -}}
{{- $given := deepCopy (. | default dict) -}}
{{- $defaults := dict -}}
{{- if not ($given.requests).memory -}}
{{- $defaults = dict "requests" (dict "memory" "32Mi") "limits" (dict "memory" "512Mi") -}}
{{- end -}}
{{ toJson (merge $given $defaults) }}
{{- end }}

{{/* The part of a container that both Deployments share. Takes the same as pgkeel.podSpec. */}}
{{- define "pgkeel.container" -}}
image: {{ include "pgkeel.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
resources: {{ include "pgkeel.resources" (index .root.Values .component).resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Binds the ClusterRole "name" to a component in the watched namespaces. Takes "root", "component" and "name". */}}
{{- define "pgkeel.bindWatched" -}}
{{- range $namespace := .root.Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $.name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "pgkeel.labels" $.root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: pgkeel-{{ $.component }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* The metadata of an admission policy or its binding. Takes "root" and "name". */}}
{{- define "pgkeel.policyMetadata" -}}
name: {{ .name }}
labels: {{- include "pgkeel.labels" .root | nindent 2 }}
annotations:
  # Databases outlive the release, so what guards them does too.
  helm.sh/resource-policy: keep
{{- end }}

{{/* Puts the admission policy "name" in force everywhere. Takes "root" and "name". */}}
{{- define "pgkeel.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "pgkeel.policyMetadata" . | nindent 2 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}
