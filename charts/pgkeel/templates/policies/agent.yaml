{{- /*
A database superuser can read its pod's token. RBAC limits that token to a few objects, by name, and these
policies limit it to a few fields of each.

A request is an agent's if the ServiceAccount CLUSTER-agent or CLUSTER-pooler makes it, and either the object has that
cluster's label or the account has the verb that only an agent's Role grants. The second catches a stranger's object
under one of the cluster's names. Other software's accounts with such names match neither.

A policy sees an object after all mutation, so a label that someone's mutating policy sets looks like the agent's.
But managedFields is updated before mutation: what the request itself set has an owner there, and the rest has none.
*/}}
{{- $cluster := "request.userInfo.username.split(':')[3].substring(0, request.userInfo.username.split(':')[3].lastIndexOf('-'))" }}
{{- $kinds := dict
  "pods" (dict "label" "pgkeel.dev/role" "annotation" "pgkeel.dev/report" "allowed" "the label pgkeel.dev/role and the annotation pgkeel.dev/report")
  "services" (dict "label" "" "annotation" "pgkeel.dev/term" "allowed" "the pod that the selector names and the annotation pgkeel.dev/term")
  "configmaps" (dict "label" "" "annotation" "" "allowed" "the data") }}
{{- range $resource, $kind := $kinds }}
{{- $policy := dict "root" $ "name" (printf "pgkeel-agent-%s" $resource) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "pgkeel.policyMetadata" $policy | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [{{ $resource }}]}
  matchConditions:
    - name: an-agent
      expression: >-
        request.userInfo.?username.orValue('').matches('^system:serviceaccount:[^:]+:[^:]+-(agent|pooler)$') &&
        [{{ $cluster }}].all(cluster,
          oldObject.metadata.?labels[?'pgkeel.dev/cluster'].orValue('') == cluster ||
          request.name.startsWith(cluster) && ['use', 'no-such-verb'].map(verb,
            authorizer.group('pgkeel.dev').resource('pgclusters').subresource('agent')
              .namespace(request.namespace).name(cluster).check(verb).allowed()) == [true, false])
  variables:
    - name: cluster
      expression: {{ $cluster | quote }}
    - name: owners
      expression: dyn(object.metadata).?managedFields.orValue([])
  validations:
    - expression: oldObject.metadata.?labels[?'pgkeel.dev/cluster'].orValue('') == variables.cluster
      reason: Forbidden
      message: "metadata.labels: the object is not this agent's cluster's, so the agent may not change it"
    {{- range $field, $free := dict "labels" $kind.label "annotations" $kind.annotation }}
    - expression: >-
        [[object.metadata.?{{ $field }}.orValue({}), oldObject.metadata.?{{ $field }}.orValue({})]].all(pair,
          pair.all(map, map.all(key, key == '{{ $free }}' || pair[0][?key] == pair[1][?key] ||
            key in pair[0] && !key.startsWith('pgkeel.dev/') && variables.owners.size() > 0 &&
            variables.owners.all(owner,
              !dyn(owner).?fieldsV1[?'f:metadata'][?'f:{{ $field }}'][?('f:' + key)].hasValue()))))
      reason: Forbidden
      message: "metadata.{{ $field }}: a pgkeel agent may change only {{ $kind.allowed }}"
    {{- end }}
    {{- range $field := list "ownerReferences" "finalizers" "generateName" }}
    - expression: object.metadata.?{{ $field }} == oldObject.metadata.?{{ $field }}
      reason: Forbidden
      message: "metadata.{{ $field }}: a pgkeel agent may change only {{ $kind.allowed }}"
    {{- end }}
    {{- if eq $resource "pods" }}
    - expression: object.spec == oldObject.spec
      reason: Forbidden
      message: "spec: a pgkeel agent may change only {{ $kind.allowed }}"
    {{- else if eq $resource "services" }}
    - expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(spec, spec.all(field,
          field == 'selector' || dyn(object.spec)[?field] == dyn(oldObject.spec)[?field]))
      reason: Forbidden
      message: "spec: a pgkeel agent may change only {{ $kind.allowed }}"
    - expression: >-
        has(object.spec.selector) && object.spec.selector.size() == 2 &&
        object.spec.selector[?'pgkeel.dev/cluster'].orValue('') == variables.cluster &&
        object.spec.selector[?'statefulset.kubernetes.io/pod-name'].orValue('')
          .matches('^(none|' + variables.cluster + '-[0-9]+)$')
      reason: Forbidden
      message: "spec.selector: a pgkeel agent may select only one pod of its own cluster"
    {{- else }}
    {{- range $field := list "immutable" "binaryData" }}
    - expression: object.?{{ $field }} == oldObject.?{{ $field }}
      reason: Forbidden
      message: "{{ $field }}: a pgkeel agent may change only {{ $kind.allowed }}"
    {{- end }}
    {{- end }}
---
{{ include "pgkeel.policyBinding" $policy }}
{{- end }}
