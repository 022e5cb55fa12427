{{- $policy := dict "root" . "name" "pgkeel-template" }}
# Others may only ask for a restart: with an annotation, as `kubectl rollout restart` does, or with a variable of
# Reloader's. The strategy keeps Kubernetes from replacing pods in its own order, and the operator does it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "pgkeel.policyMetadata" $policy | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: pgkeel.dev/cluster, operator: Exists}]
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [statefulsets]}
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:pgkeel-operator'
    - name: the-databases
      expression: oldObject.metadata.?labels[?'pgkeel.dev/cluster'].orValue('') == oldObject.metadata.name
  variables:
    - {name: new, expression: dyn(object.spec.template)}
    - {name: old, expression: dyn(oldObject.spec.template)}
    - name: keepsMetadata
      expression: >-
        [variables.new.metadata, variables.old.metadata].all(metadata,
          metadata.all(key, key == 'annotations' || variables.new.metadata[?key] == variables.old.metadata[?key]) &&
          metadata.?annotations.orValue({}).all(key, !key.startsWith('pgkeel.dev/') ||
            variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
    - name: keepsPod
      expression: >-
        [variables.new.spec, variables.old.spec].all(spec,
          spec.all(key, key == 'containers' || variables.new.spec[?key] == variables.old.spec[?key]))
    - name: keepsContainers
      expression: >-
        variables.new.spec.containers.map(it, it.name) == variables.old.spec.containers.map(it, it.name) &&
        variables.new.spec.containers.all(new, variables.old.spec.containers.all(old, new.name != old.name ||
          [new, old].all(container, container.all(key, key == 'env' || new[?key] == old[?key])) &&
          new.?env.orValue([]).filter(it, !it.name.startsWith('STAKATER_') || has(it.valueFrom)) ==
          old.?env.orValue([]).filter(it, !it.name.startsWith('STAKATER_') || has(it.valueFrom))))
  validations:
    - expression: >-
        variables.new == variables.old || variables.keepsMetadata && variables.keepsPod && variables.keepsContainers
      reason: Forbidden
      messageExpression: >-
        'spec.template: only the pgkeel operator changes it, apart from asking for a restart. ' +
        'Edit the PgCluster ' + oldObject.metadata.name + ' instead.'
    - expression: >-
        variables.new == variables.old || object.spec.updateStrategy.type == 'OnDelete' ||
        object.spec.updateStrategy.?rollingUpdate.?partition.orValue(0) >= object.spec.replicas
      reason: Forbidden
      message: >-
        spec.template: the pgkeel operator has not updated this StatefulSet yet, so Kubernetes would restart the
        instances in an unsafe order. Check that the operator runs, and that the PgCluster is not paused.
    - expression: object.spec.updateStrategy == oldObject.spec.updateStrategy
      reason: Forbidden
      message: >-
        spec.updateStrategy: only the pgkeel operator changes it, so that instances restart in a safe order.
        Edit the PgCluster instead.
---
{{ include "pgkeel.policyBinding" $policy }}
