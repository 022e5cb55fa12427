{{- $policy := dict "root" . "name" "pgkeel-unbound-claims" }}
# The operator replaces a PVC that never got a volume. RBAC cannot limit its right to delete to those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "pgkeel.policyMetadata" $policy | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumeclaims]}
  matchConditions:
    - name: the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pgkeel-operator'
  validations:
    - expression: >-
        oldObject.metadata.?labels[?'pgkeel.dev/cluster'].hasValue() &&
        oldObject.spec.?volumeName.orValue('') == '' && !has(oldObject.spec.dataSourceRef)
      reason: Forbidden
      message: The pgkeel operator may delete only a PVC of a PgCluster that has never had a volume.
---
{{ include "pgkeel.policyBinding" $policy }}
