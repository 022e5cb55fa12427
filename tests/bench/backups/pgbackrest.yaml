apiVersion: v1
kind: ConfigMap
metadata: {name: pgbackrest}
data:
  pgbackrest.conf: |
    [global]
    compress-type=zst
    compress-level=3
    start-fast=y
    process-max=$PROCESSES
    repo1-bundle=y
    repo1-block=y
    repo1-type=s3
    repo1-retention-full=99
    repo1-s3-bucket=backups
    repo1-s3-region=us-east-1
    repo1-s3-uri-style=path
    repo1-s3-endpoint=$HOST
    repo1-storage-port=$PORT
    repo1-storage-ca-file=/s3/ca.crt
    lock-path=/work/locks
    spool-path=/work/spool
    log-level-file=off

    [main]
    pg1-path=/work/data
    pg1-socket-path=/work
    pg1-user=postgres
---
apiVersion: v1
kind: Pod
metadata: {name: pgbackrest}
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
  terminationGracePeriodSeconds: 1
  hostAliases: [{ip: $ADDRESS, hostnames: [$HOST]}]
  volumes:
    - {name: config, configMap: {name: pgbackrest}}
    - {name: s3, secret: {secretName: s3}}
    - name: work
      ephemeral:
        volumeClaimTemplate:
          spec: {accessModes: [ReadWriteOnce], storageClassName: disk, resources: {requests: {storage: $VOLUME}}}
  containers:
    - name: postgres
      image: $IMAGE
      command: [sleep, infinity]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      env:
        - {name: PGHOST, value: /work}
        - {name: PGUSER, value: postgres}
        - {name: PGBACKREST_CONFIG_INCLUDE_PATH, value: /work/conf.d}
        - {name: PGBACKREST_STANZA, value: main}
        - {name: PGBACKREST_REPO1_S3_KEY, valueFrom: {secretKeyRef: {name: s3, key: AWS_ACCESS_KEY_ID}}}
        - {name: PGBACKREST_REPO1_S3_KEY_SECRET, valueFrom: {secretKeyRef: {name: s3, key: AWS_SECRET_ACCESS_KEY}}}
      volumeMounts:
        - {name: config, mountPath: /etc/pgbackrest}
        - {name: s3, mountPath: /s3}
        - {name: work, mountPath: /work}
