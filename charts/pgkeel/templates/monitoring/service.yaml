# A mesh passes only the ports that a Service declares.
apiVersion: v1
kind: Service
metadata:
  name: pgkeel-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pgkeel.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: pgkeel}
  ports:
    - {name: health, port: 8080, targetPort: health, appProtocol: http}
