{{- $component := dict "root" . "component" "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgkeel-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "pgkeel.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pgkeel.selector" "operator" | nindent 8 }}
      annotations: {{ toJson .Values.operator.podAnnotations }}
    spec:
      {{- include "pgkeel.podSpec" $component | nindent 6 }}
      containers:
        - name: operator
          {{- include "pgkeel.container" $component | nindent 10 }}
          command: [/pgkeel-operator]
          args:
            - {{ printf "--agent-image=%s" (include "pgkeel.image" .) | quote }}
            {{- with (.Values.pooler).image }}
            - {{ printf "--pooler-image=%s" . | quote }}
            {{- end }}
            - --cluster-domain={{ .Values.clusterDomain }}
            {{- if .Values.omitFixedIds }}
            - --omit-fixed-ids
            {{- end }}
            {{- range (.Values.networkPolicy).apiServerPorts }}
            - --api-server-port={{ int . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - {name: PGKEEL_LOG, value: {{ .Values.logLevel | quote }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
