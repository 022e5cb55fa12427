# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: pgoperations.pgkeel.dev
spec:
  group: pgkeel.dev
  names:
    categories:
    - pgkeel
    kind: PgOperation
    plural: pgoperations
    shortNames:
    - pgop
    singular: pgoperation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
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
        description: An action that runs once on a PgCluster, and ends Complete or Failed.
        properties:
          spec:
            description: "What to do: `cluster`, and exactly one of `restart`, `switchover`, `failover`, `rebuild`, `restore`, `vacuum` and `benchmark`. It cannot change."
            properties:
              benchmark:
                description: Runs pgbench on the primary, in a scratch database.
                properties:
                  clients:
                    description: The number of sessions. The default is 4.
                    format: int64
                    maximum: 1000
                    minimum: 1
                    type: integer
                  scale:
                    description: >-
                      pgbench's scale factor. Each unit takes about 16 MB on every instance. The
                      default is 10.
                    format: int64
                    maximum: 10000
                    minimum: 1
                    type: integer
                  seconds:
                    description: How long to measure. The default is 30.
                    format: int64
                    maximum: 86400
                    minimum: 1
                    type: integer
                type: object
              cluster:
                description: The name of a PgCluster in the same namespace.
                maxLength: 40
                type: string
              deadlineSeconds:
                description: >-
                  How long it may wait to start, and then how long it may run. The default is 5
                  minutes for a switchover or a failover, an hour for a restart, a day for a
                  rebuild, a restore or a vacuum, and an hour more than its `seconds` for a benchmark.
                format: int64
                maximum: 2147483647
                minimum: 1
                type: integer
              failover:
                description: >-
                  Makes an instance primary when no election or promotion can end. It may lose
                  acknowledged commits.
                properties:
                  acceptDataLoss:
                    description: "Must be true: commits that this instance never received are lost."
                    type: boolean
                  instance:
                    description: The pod that becomes primary, such as `shop-1`.
                    type: string
                  term:
                    description: >-
                      The cluster's `status.term`. The operation fails if the term has moved on, so a
                      copy that is applied again later does no harm.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - instance
                - term
                type: object
                x-kubernetes-validations:
                - fieldPath: .acceptDataLoss
                  message: >-
                    must be true, because a forced failover may lose commits. A switchover loses
                    none.
                  rule: has(self.acceptDataLoss) && self.acceptDataLoss
              rebuild:
                description: >-
                  Replaces a standby's data with a new clone, from the primary or the repository.
                  A standby cluster's leader copies its source again.
                properties:
                  id:
                    description: >-
                      That instance's `id` in the cluster's `status.instances`. A rebuild changes it,
                      so a copy that is applied again later does no harm.
                    type: string
                  instance:
                    description: The standby whose data is erased, such as `shop-2`.
                    type: string
                required:
                - id
                - instance
                type: object
              restart:
                description: "Replaces each pod once: one at a time, and the primary last."
                type: object
              restore:
                description: >-
                  Takes the cluster's data back to an earlier point, from its backups. Another
                  restore undoes it.
                properties:
                  acceptDataLoss:
                    description: "Must be true: the commits after the target leave the database."
                    type: boolean
                  backupRef:
                    description: >-
                      A complete base backup of this cluster, to start from. Without a target, the
                      restore stops at its end.
                    properties:
                      name:
                        description: The PgBackup's name.
                        type: string
                    required:
                    - name
                    type: object
                  targetLsn:
                    description: Stop at this place in the WAL, such as 0/16B3748.
                    type: string
                  targetName:
                    description: Stop at the point that pg_create_restore_point() gave this name.
                    type: string
                  targetTime:
                    description: "Keep what was committed by this time, which needs a zone: 2026-01-02T03:04:05Z or 2026-01-02 03:04:05+01."
                    type: string
                  term:
                    description: >-
                      The cluster's `status.term`. The operation fails if the term has moved on, so a
                      copy that is applied again later does no harm.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - term
                type: object
                x-kubernetes-validations:
                - fieldPath: .acceptDataLoss
                  message: must be true, because the commits after the target leave the database.
                  rule: has(self.acceptDataLoss) && self.acceptDataLoss
              switchover:
                description: Hands the primary's role to a standby, and loses nothing.
                properties:
                  instance:
                    description: The pod that becomes primary, such as `shop-1`. By default pgkeel chooses.
                    type: string
                type: object
              ttlSecondsAfterFinished:
                description: Deletes this object so long after it has ended. By default it stays.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              vacuum:
                description: Runs VACUUM on the primary.
                properties:
                  analyze:
                    description: Also updates the planner's statistics.
                    type: boolean
                  database:
                    description: By default, every database that takes connections.
                    type: string
                  full:
                    description: Rewrites each table, which locks it and needs room for a second copy.
                    type: boolean
                type: object
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: >-
                give exactly one of restart, switchover, failover, rebuild, restore, vacuum and
                benchmark
              rule: "[has(self.restart), has(self.switchover), has(self.failover), has(self.rebuild), has(self.restore), has(self.vacuum), has(self.benchmark)].exists_one(given, given)"
            - message: cannot change. Create another PgOperation.
              rule: self == oldSelf
          status:
            default:
              observedGeneration: -1
            description: How far the operation has come.
            properties:
              benchmark:
                description: What a benchmark measured.
                properties:
                  latencyMicroseconds:
                    description: Their mean duration.
                    format: int64
                    type: integer
                  transactions:
                    description: How many transactions were committed.
                    format: int64
                    type: integer
                  transactionsPerSecond:
                    description: Their rate, without the time that it took to connect.
                    format: int64
                    type: integer
                required:
                - latencyMicroseconds
                - transactions
                - transactionsPerSecond
                type: object
              completionTime:
                description: When it became Complete or Failed.
                format: date-time
                type: string
              conditions:
                description: Complete or Failed, as on a Job.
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
              journal:
                description: >-
                  A copy of the operator's annotation. It is read only if that has been removed,
                  as by `kubectl replace`.
                type: string
              message:
                description: What it waits for, or how it ended.
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status describes, or -1 before the
                  operator has seen any.
                format: int64
                type: integer
              phase:
                description: The state in one word, for people. Programs should read the conditions.
                type: string
              previousPrimary:
                description: The pod that was primary, or last had been, when it started.
                type: string
              startTime:
                description: When it stopped waiting and began to act.
                format: date-time
                type: string
              term:
                description: The cluster's term when it started.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: PgOperation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
