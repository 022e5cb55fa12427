# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: pgbackups.pgkeel.dev
spec:
  group: pgkeel.dev
  names:
    categories:
    - pgkeel
    kind: PgBackup
    plural: pgbackups
    shortNames:
    - pgbk
    singular: pgbackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.method
      name: Method
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Verified")].reason
      name: Verified
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One backup of a PgCluster. Deleting it keeps its data in the repository.
        properties:
          spec:
            description: What to take. It cannot change.
            properties:
              cluster:
                description: The name of a PgCluster in the same namespace, which has `spec.backup`.
                maxLength: 40
                type: string
              method:
                description: "Physical, the default, is a full backup, and can be restored to any later point. So can Incremental, which stores what has changed since the last full one. Dump is SQL: the roles and every database."
                enum:
                - Physical
                - Incremental
                - Dump
                type: string
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cannot change. Create another PgBackup.
              rule: self == oldSelf
          status:
            default:
              observedGeneration: -1
            description: How far the backup has come.
            properties:
              archive:
                description: The archive in the repository that holds it.
                type: string
              completionTime:
                description: When it became Complete or Failed.
                format: date-time
                type: string
              conditions:
                description: Complete or Failed, as on a Job, and Verified.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              id:
                description: Its name in that archive.
                type: string
              instance:
                description: The pod that it is taken from.
                type: string
              journal:
                description: >-
                  A copy of the operator's annotation. It is read only if that has been removed,
                  as by `kubectl replace`.
                type: string
              message:
                description: What it waits for, or how it ended.
                type: string
              method:
                description: >-
                  The applied method. An Incremental that found no full backup to build on ends
                  as Physical.
                enum:
                - Physical
                - Incremental
                - Dump
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status describes, or -1 before the
                  operator has seen any.
                format: int64
                type: integer
              parent:
                description: The id of the full backup that this increment builds on.
                type: string
              phase:
                description: The state in one word, for people. Programs should read the conditions.
                type: string
              startTime:
                description: When it stopped waiting and began.
                format: date-time
                type: string
              storedBytes:
                description: Its size in the repository, in bytes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: PgBackup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
