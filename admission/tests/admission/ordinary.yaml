# Every field, as people use it. The fuzzer starts from this too.
spec:
  replicas: 3
  image: registry.example:5000/postgis/postgis:17-3.5
  postgresVersion: 17
  storage: {size: 1.5Gi, storageClassName: standard, autoGrow: {limit: 0.5Ti}}
  maintenance: {schedule: "0 3 * * 0", duration: 1h30m, timeZone: Europe/Oslo}
  resources:
    requests: {cpu: 0.5, memory: 1.1Gi, example.com/card: 1}
    limits: {cpu: 2, memory: 2Gi, ephemeral-storage: 1G, example.com/card: 1}
  parameters:
    max_connections: 200
    jit: false
    fsync: true
    shared_buffers: 256 MB
    random_page_cost: 1.1
    checkpoint_timeout: 15min
    wal_level: Logical
    synchronous_commit: remote_apply
    TimeZone: Europe/Paris
    log_line_prefix: "%m [%p] 'quoted' \\ "
    recovery_prefetch: try
    shared_preload_libraries: pg_stat_statements
    pg_stat_statements.max: 10000
  hba:
    - "# Applications"
    - hostssl all all 10.0.0.0/8 scram-sha-256
    - hostssl "my db",sales +staff ::1/128 cert clientname=DN
    - host all all .example.com ldap ldapserver=ldap ldapprefix="cn=" ldapsuffix=", dc=example"
  durability: Required
  failover: {enabled: false, timeoutSeconds: 10}
  roles:
    - {name: report, passwordSecretRef: {name: report, key: pw}, connectionLimit: 5, memberOf: [pg_monitor, staff]}
    - {name: staff, login: false, inherit: false, createdb: true, createrole: true, bypassrls: true}
    - {name: "O'Brien \"x\"", superuser: true, replication: true}
    - {name: app, createdb: true}
  databases:
    - {name: app, extensions: [{name: uuid-ossp}], readers: [report, staff]}
    - {name: "Sales: 2024", owner: report, extensions: [{name: pg_trgm, version: "1.6", schema: search}]}
  secrets:
    labels: {team: data}
    annotations: {example.com/note: any text}
    keys: {DATABASE_URL: "postgresql://{username}:{password}@{host}:{port}/{dbname}", PGPASSWORD: "{password:raw}"}
  tls: {serverSecretRef: {name: shop-cert}, caSecretRef: {name: root, key: root.pem}}
  services:
    primary: {type: LoadBalancer, port: 6432, annotations: {example.com/internal: "true"}}
    replica: {type: NodePort}
  networkPolicy:
    clients:
      - {podSelector: {}}
      - {namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [sales]}]}}
      - {ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16, 10.2.0.7/32]}}
    monitoring: [{ipBlock: {cidr: "::/0", except: ["fd00::1/128"]}}]
  bootstrap: {initdb: {encoding: utf-8, locale: en_US.UTF-8, sqlConfigMapRef: {name: first-run, key: schema.sql}}}
  backup:
    repository:
      s3:
        bucket: backups
        prefix: prod/shop
        endpoint: https://s3.example.com:9000
        region: eu-west-1
        credentialsSecretRef: {name: s3, accessKeyIdKey: id, secretAccessKeyKey: secret}
        addressing: VirtualHosted
        caSecretRef: {name: root, key: root.pem}
      encryption:
        keySecretRef: {name: backup-key}
        recipients: [age17rcfq46yhdt3yyhhxh4e48zsyvsfxdnenmvc5uhgsc34nruwtvxsk65k56]
    schedule: "0 2,14 * * *"
    incrementalSchedule: "0 */4 * * *"
    parallelism: 4
    dumpSchedule: "*/30 4 1-7 JAN-JUN SUN"
    retention: {window: 14d}
    verify: false
    archiveTimeoutSeconds: 30
  deletionProtection: true
  paused: true
  pod:
    labels: {team: data, example.com/tier: ""}
    annotations: {Example.com/Note: any text}
    serviceAccountAnnotations: {example.com/role: db}
    env:
      - {name: TZ, value: UTC}
      - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1024Ki}}}
    nodeSelector: {kubernetes.io/os: linux}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: In, values: [ssd]}]}]
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {pgkeel.dev/cluster: shop}}}
    tolerations: [{operator: Exists}, {key: db, value: only, effect: NoExecute, tolerationSeconds: 5}]
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule}]
    priorityClassName: databases
    imagePullSecrets: [{name: registry}]
    securityContext: {runAsUser: 26, fsGroup: 0, seccompProfile: {type: RuntimeDefault}}
    containerSecurityContext: {readOnlyRootFilesystem: false, capabilities: {drop: [ALL]}}
    volumes:
      - {name: scratch, emptyDir: {sizeLimit: 0.5Gi}}
      - {name: words, configMap: {name: words}}
      - name: spill
        ephemeral:
          volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}
    volumeMounts: [{name: words, mountPath: /usr/share/words, subPath: en}]
    sidecars:
      - name: exporter
        image: example.com/exporter:v1
        ports: [{name: metrics, containerPort: 9187}]
        resources: {requests: {cpu: 0, memory: 8Mi}, limits: {cpu: "0.10"}}
        readinessProbe: {httpGet: {port: metrics}}
        volumeMounts: [{name: pgkeel-run, mountPath: /var/run/postgresql}, {name: data, mountPath: /pgdata, readOnly: true}]
