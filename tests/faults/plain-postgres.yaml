apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: plain}
spec: {storageClassName: CLASS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: plain}
spec: {selector: {app: plain}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: Pod
metadata: {name: plain, labels: {app: plain}}
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: data, persistentVolumeClaim: {claimName: plain}}]
  containers:
    - name: postgres
      image: IMAGE
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: data, mountPath: /data}]
      command:
        - sh
        - -ec
        - |
          [ -d /data/pg ] || initdb /data/pg
          chmod 700 /data/pg
          rm -f /data/pg/postmaster.pid
          echo 'host all all all trust' >>/data/pg/pg_hba.conf
          exec postgres -D /data/pg -h '*'
