{{- /* The API server evaluates matchConditions itself, so what they leave out needs no live webhook. */}}
{{- $changesSpec := "request.operation != 'UPDATE' || !has(object.spec) || !has(oldObject.spec) || object.spec != oldObject.spec" }}
{{- $validate := dict "root" . "path" "/validate" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "pgkeel.webhook.metadata" . | nindent 2 }}
webhooks:
  - name: mutate.pgkeel.dev
    {{- include "pgkeel.webhook.call" (dict "root" . "path" "/mutate") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [pgkeel.dev], apiVersions: [v1], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - {name: changes-the-spec, expression: {{ quote $changesSpec }}}
      # Spares the most common edit a call that could rewrite nothing. A whole number below 1000 is canonical with any
      # of these suffixes.
      - name: does-more-than-tune
        expression: >-
          !(request.operation == 'UPDATE' && request.kind.kind == 'PgCluster' && has(object.spec) && has(oldObject.spec)
          && [object.spec, oldObject.spec].all(spec, spec.all(key, key in ['parameters', 'hba']
            || key in object.spec && key in oldObject.spec && object.spec[key] == oldObject.spec[key]))
          && !has(object.spec.pod)
          && [
            dyn({'size': object.spec.storage.size}), object.spec.storage.?autoGrow.orValue({}),
            object.spec.?resources.?requests.orValue({}), object.spec.?resources.?limits.orValue({})
          ].all(amounts, amounts.all(name, type(amounts[name]) == string
            && amounts[name].matches('^[1-9][0-9]{0,2}(m|Mi|Gi|Ti)?$'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "pgkeel.webhook.metadata" . | nindent 2 }}
webhooks:
  - name: validate.pgkeel.dev
    {{- include "pgkeel.webhook.call" $validate | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [pgkeel.dev], apiVersions: [v1], resources: ["*"], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
    matchConditions:
      - {name: changes-the-spec, expression: {{ quote $changesSpec }}}
      - name: deletes-what-is-protected
        expression: request.operation != 'DELETE' || oldObject.?spec.?deletionProtection.orValue(false) == true
  # The CRD's own rules bound a scale. This adds those that depend on parameters.
  - name: scale.pgkeel.dev
    {{- include "pgkeel.webhook.call" $validate | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [pgkeel.dev], apiVersions: [v1], resources: [pgclusters/scale], operations: [UPDATE], scope: Namespaced}
  # Most claims are not protected, and deleting those must not need the webhook. The policy pgkeel-claims
  # guards the others while it is down.
  - name: claims.pgkeel.dev
    {{- include "pgkeel.webhook.call" $validate | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [DELETE], scope: Namespaced}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:pgkeel-operator'
    objectSelector:
      matchExpressions: [{key: pgkeel.dev/cluster, operator: Exists}]
