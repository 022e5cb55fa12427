{{- $policy := dict "root" . "name" "pgkeel-claims" }}
# Guards the claims of a protected cluster with no webhook. The API server may take half a minute to learn a
# new paramKind, and ignores the policy until then; the webhook covers that time.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "pgkeel.policyMetadata" $policy | nindent 2 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: pgkeel.dev/v1, kind: PgCluster}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumeclaims]}
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:pgkeel-operator'
  validations:
    - expression: >-
        !has(params.spec.deletionProtection) || !params.spec.deletionProtection ||
        !oldObject.metadata.name.matches('^data-' + params.metadata.name + '-(0|[1-9][0-9]*)$')
      messageExpression: >-
        'spec.deletionProtection: is true on cluster ' + params.metadata.name + ', so its PVC ' +
        oldObject.metadata.name + ' cannot be deleted. Set it to false first.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "pgkeel.policyMetadata" $policy | nindent 2 }}
spec:
  policyName: pgkeel-claims
  validationActions: [Deny]
  # Every PgCluster in the claim's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
