//! PgBouncer with no agent, from the pooler's image.

use std::net::SocketAddr;

use pgkeel_common::agent::pooler::{CONTAINER, RUN_DIR};
use pgkeel_tests::{prelude::*, process::Container, sql::Route};

use super::POOLER_NODE;

const CONFIG_DIR: &str = "/config";

/// With the very files of a cluster's first pooler, so to its present primary.
pub async fn copy_of(shop: &Cluster) -> Result<Endpoint> {
    let (t, pod) = (&shop.namespace, shop.pooler_pod(0));
    let mut files = json!({});
    for name in [
        "pgbouncer.ini",
        "hba.conf",
        "users.txt",
        "server.crt",
        "server.key",
        "server-ca.crt",
        "client.crt",
        "client.key",
    ] {
        let text =
            t.kubectl(&["exec", &pod, "-c", CONTAINER, "--", "cat", &format!("{RUN_DIR}/{name}")]).await?;
        files[name] = (text.replace(&format!("{RUN_DIR}/"), &format!("{CONFIG_DIR}/")).replace(RUN_DIR, "")
            + "\n")
            .into();
    }
    start(shop, "copy", files, shop.pooler().await?).await
}

/// In front of a Service, as other operators run it. Its timeouts are as short as suit a failover.
pub async fn before(shop: &Cluster, server: Endpoint) -> Result<Endpoint> {
    let Route::Direct(address) = server.route else { bail!("this needs the lab") };
    let settings = format!(
        "[databases]\n* = host={} port={}\n[pgbouncer]\nlisten_addr = *\nlisten_port = 5432\nunix_socket_dir =\n\
         auth_type = scram-sha-256\nauth_file = {CONFIG_DIR}/users.txt\npool_mode = transaction\nlog_connections = 0\n\
         log_disconnections = 0\nserver_login_retry = 0.05\nserver_connect_timeout = 1\ntcp_user_timeout = 3000\n\
         tcp_keepidle = 1\ntcp_keepintvl = 1\n",
        address.ip(),
        address.port()
    );
    let users = format!("\"{}\" \"{}\"\n", server.user, server.password);
    start(shop, "plain", json!({"pgbouncer.ini": settings, "users.txt": users}), server).await
}

async fn start(shop: &Cluster, name: &str, files: Value, login: Endpoint) -> Result<Endpoint> {
    let t = &shop.namespace;
    let image = t.get(Kind::POD, &shop.pooler_pod(0)).await?["spec"]["containers"][0]["image"].take();
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files}))
        .await?;
    t.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": POOLER_NODE,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "config", "secret": {"secretName": name}}],
        "containers": [{
            "name": CONTAINER, "image": image, "command": ["pgbouncer", format!("{CONFIG_DIR}/pgbouncer.ini")],
            "volumeMounts": [{"name": "config", "mountPath": CONFIG_DIR}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    }}))
    .await?;
    eventually(&format!("{name} serves"), async || {
        let address = SocketAddr::new(Container::named(t, name, CONTAINER).await?.ip, 5432);
        let endpoint = Endpoint { route: Route::Direct(address), ..login.clone() };
        endpoint.value("select 1").await?;
        Ok(endpoint)
    })
    .await
}
