# A cluster that archives its WAL and takes a backup each night. The bucket must exist, and so must the Secret:
#   kubectl create secret generic s3 --from-file AWS_ACCESS_KEY_ID --from-file AWS_SECRET_ACCESS_KEY
apiVersion: pgkeel.dev/v1
kind: PgCluster
metadata:
  name: shop
spec:
  image: postgres:17
  storage:
    size: 2Gi
  backup:
    repository:
      s3:
        bucket: backups
        endpoint: https://s3.example.com # leave it out for Amazon
        credentialsSecretRef:
          name: s3
    schedule: "0 2 * * 0" # a full one on Sundays, in UTC
    incrementalSchedule: "0 2 * * *"
    dumpSchedule: "0 4 * * 0"
    retention:
      window: 14d
