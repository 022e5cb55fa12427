//! The Kubernetes objects that make up a cluster.

use anyhow::{Result, ensure};
use pgkeel_common::agent::{Config, keys};
use pgkeel_pki::Certificate;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    namespace::{Kind, items, text},
};

/// The objects that go with their PgCluster, by the end of their names.
pub const OWNED: [(Kind, &str); 8] = [
    (Kind::STATEFUL_SET, ""),
    (Kind::BUDGET, ""),
    (Kind::SERVICE, ""),
    (Kind::SERVICE, "-replica"),
    (Kind::SERVICE, "-pods"),
    (Kind::SERVICE_ACCOUNT, "-agent"),
    (Kind::ROLE, "-agent"),
    (Kind::ROLE_BINDING, "-agent"),
];

/// The objects of a cluster: those with an owner, four Secrets and the leader record.
pub const OBJECTS: usize = OWNED.len() + 5;

/// All that the operator made of a cluster, without what differs between any two: names, ids and addresses.
pub async fn outcome(cluster: &Cluster) -> Result<Value> {
    let (t, name, object) = (&cluster.namespace, &cluster.name, cluster.get().await?);
    let mut all = serde_json::Map::new();
    for (kind, suffix) in OWNED {
        let mut found = t.get(kind, &format!("{name}{suffix}")).await?;
        let owners = items(&found["metadata"]["ownerReferences"]);
        ensure!(matches!(owners, [owner] if owner["uid"] == object["metadata"]["uid"]), "{found}");
        let labels = found["metadata"]["labels"].take();
        json_patch::merge(
            &mut found,
            &json!({"metadata": null, "status": null, "spec": {"clusterIP": null, "clusterIPs": null}}),
        );
        all.insert(format!("{kind:?}{suffix}"), json!([labels, found]));
    }
    for kind in [Kind::SECRET, Kind::CONFIG_MAP] {
        for found in t.list(kind, &format!("pgkeel.dev/cluster={name}")).await? {
            let keys: Vec<_> = found["data"].as_object().into_iter().flat_map(|data| data.keys()).collect();
            all.insert(
                text(&found["metadata"]["name"]).to_owned(),
                json!([keys, found["metadata"]["ownerReferences"]]),
            );
        }
    }
    ensure!(all.len() == OBJECTS, "it has {:?}", all.keys().collect::<Vec<_>>());
    let conditions = items(&object["status"]["conditions"])
        .iter()
        .map(|it| json!([it["type"], it["status"], it["reason"]]));
    all.insert("conditions".to_owned(), conditions.collect());
    credentials_agree(cluster).await?;
    Ok(serde_json::from_str(&Value::Object(all).to_string().replace(name, "NAME"))?)
}

/// Users hold the passwords that the agents were given, and the authority that signed their certificate.
async fn credentials_agree(cluster: &Cluster) -> Result<()> {
    let config: Config = serde_json::from_str(&cluster.secret("agent", keys::CONFIG).await?)?;
    let server = Certificate::from_pem(&cluster.secret("agent", keys::SERVER_CERT).await?)?;
    for (login, role) in [("superuser", "postgres"), ("app", "app")] {
        let password = cluster.secret(login, "password").await?;
        ensure!(
            config.roles.iter().any(|it| it.name == role && it.password == password),
            "{role}'s passwords differ"
        );
        ensure!(server.is_signed_by(&Certificate::from_pem(&cluster.secret(login, "ca.crt").await?)?));
    }
    Ok(())
}
