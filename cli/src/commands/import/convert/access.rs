//! How the new cluster reaches the old primary, and how clients reach the new one.

use anyhow::{Result, bail};
use pgkeel_common::agent::pod::POSTGRES_PORT;
use pgkeel_common::agent::{APP, SUPERUSER};
use pgkeel_common::names::{CLUSTER_LABEL, Names};
use serde_json::{Value, json};

use super::draft::Draft;
use super::files::Settings;
use super::{KubegresSource, SecretCopy};
use crate::kubegres::{Kubegres, Origin, REPLICATION_PASSWORD, REPLICATION_ROLE, SUPERUSER_PASSWORD};

#[derive(Clone, Copy)]
pub struct Port {
    pub number: u16,
    /// Only `spec.port` gives it, which Kubegres never tells PostgreSQL.
    is_guess: bool,
}

/// The old Services are headless, so clients use the very port that PostgreSQL listens on.
pub fn port(source: &KubegresSource, settings: &Settings) -> Port {
    let variable = match source.kubegres.variable("PGPORT") {
        Some(Origin::Literal(text)) => Some(text),
        _ => None,
    };
    let configured = settings.get("port").or(variable).and_then(|text| text.parse().ok());
    let known = source.server.as_ref().map(|server| server.port).or(configured);
    let declared = source.kubegres.spec()["port"].as_u64().and_then(|port| u16::try_from(port).ok());
    let number = known.or(declared.filter(|port| *port > 0)).unwrap_or(POSTGRES_PORT);
    Port { number, is_guess: known.is_none() && number != POSTGRES_PORT }
}

/// `spec.standby`, and the Secrets that must be made from the old resource's variables.
pub fn standby(kubegres: &Kubegres, name: &str, port: Port) -> Result<(Value, Vec<SecretCopy>)> {
    let mut copies =
        vec![SecretCopy { secret: Names(name).superuser_secret(), variable: SUPERUSER_PASSWORD }];
    let credentials = match kubegres.variable(REPLICATION_PASSWORD) {
        Some(Origin::Secret { name, key }) => json!({"name": name, "passwordKey": key}),
        Some(Origin::Literal(_)) => {
            let secret = format!("{name}-source");
            copies.push(SecretCopy { secret: secret.clone(), variable: REPLICATION_PASSWORD });
            json!({"name": secret})
        }
        None => bail!(
            "spec.env: {REPLICATION_PASSWORD} has neither a value nor a secretKeyRef, so nothing could follow the primary. Give it one."
        ),
    };
    let standby = json!({
        "host": kubegres.name(),
        "port": port.number,
        "username": REPLICATION_ROLE,
        "credentialsSecretRef": credentials,
    });
    Ok((standby, copies))
}

pub fn clients(source: &KubegresSource, port: Port, copies: &[SecretCopy], draft: &mut Draft) {
    let (old, new) = (source.kubegres.name(), draft.name().to_owned());
    if port.number != POSTGRES_PORT {
        for service in ["primary", "replica"] {
            draft.set("spec.port", &["services", service, "port"], json!(port.number));
        }
    }
    if port.is_guess {
        let advice = format!(
            "taken for the port that PostgreSQL listens on, though no setting says so. If that is {POSTGRES_PORT}, correct spec.standby.port and spec.services."
        );
        draft.note("spec.port", advice);
    }
    draft.note(
        format!("Services {old} and {old}-replica"),
        format!("stay with Kubegres. After `kubectl pgkeel cutover {new}`, point clients at {new} and {new}-replica, on the same port."),
    );
    for SecretCopy { secret, variable } in copies {
        let advice = format!(
            "not printed. --apply copies it to Secret {secret}. Without --apply, first make that Secret yourself, with the key `password` and the label {CLUSTER_LABEL}={new}."
        );
        draft.note(format!("spec.env, {variable}"), advice);
    }
    match source.kubegres.variable("POSTGRES_USER") {
        None | Some(Origin::Literal(SUPERUSER)) => {}
        Some(_) => draft.note(
            format!("role {SUPERUSER}"),
            format!("added at promotion if it is missing. The superuser that POSTGRES_USER names is kept. Secret {} is for {SUPERUSER} alone.", Names(&new).superuser_secret()),
        ),
    }
    draft.note(
        format!("role and database {APP}"),
        format!(
            "added at promotion if they are missing. An existing database stays as it is. An existing role gets the password in Secret {}, so put its present one there. cutover checks this.",
            Names(&new).app_secret()
        ),
    );
}
