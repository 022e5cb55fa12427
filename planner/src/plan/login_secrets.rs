//! The Secrets that hold a login: where they lead, and the writes that keep them current.

use pgkeel_common::agent::APP;
use pgkeel_common::annotations::{FROM_SPEC, SecretEntries};
use pgkeel_common::api::{Database, PgClusterSpec, ServiceSettings};
use pgkeel_common::login::{POOLER_KEYS, REPLICA_HOST_KEY};
use pgkeel_common::names::ROLE_REPLICA;
use serde_json::{Value, json};

use super::{Action, Plan, objects};
use crate::kind::Kind;
use crate::render::Object;
use crate::render::secrets::{self, Address, Login};
use crate::snapshot::ClusterSnapshot;

pub struct LoginSecrets<'a> {
    pub snapshot: &'a ClusterSnapshot,
    pub spec: &'a PgClusterSpec,
    /// The content of `ca.crt`. Nothing is written while it is empty.
    pub authorities: String,
}

/// The database in a role's Secret: the first that it owns, or else reads.
pub fn database_of<'a>(spec: &'a PgClusterSpec, role: &str) -> &'a str {
    let owns = |database: &&Database| database.owner.as_deref() == Some(role);
    let read = || spec.databases.iter().filter(|database| database.readers.iter().any(|it| it == role));
    let found = spec.databases.iter().find(owns).or_else(|| read().min_by_key(|it| it.name != APP));
    found.map_or(APP, |database| &database.name)
}

impl LoginSecrets<'_> {
    /// Without a password, one is generated.
    pub fn publish(&self, name: &str, role: &str, database: &str, password: Option<&str>, plan: &mut Plan) {
        let (snapshot, login) = (self.snapshot, self.login(role, database));
        let secret = secrets::login_secret(snapshot, name, &self.spec.secrets);
        let Some(live) = objects::writable(snapshot, &secret, plan).filter(|_| !self.authorities.is_empty())
        else {
            return;
        };
        let version = live.and_then(|live| live.metadata.resource_version.as_deref());
        if let Some(body) = self.removal(name) {
            return plan.push(Action::Patch(Object { body, ..secret }.at_version(version)), None);
        }
        match password {
            Some(password) => {
                objects::ensure(snapshot, secret.with_data(secrets::login_data(&login, password)), plan)
            }
            None => plan.push(
                Action::GeneratePassword { secret: secret.at_version(version), login: login.into() },
                None,
            ),
        }
    }

    fn login(&self, role: &str, database: &str) -> Login {
        let (names, services) = (self.snapshot.names(), &self.spec.services);
        let primary = self.address(self.snapshot.name(), &services.primary);
        Login {
            role: role.to_owned(),
            database: database.to_owned(),
            replica: match self.reads_go_to(&primary) {
                true => primary.clone(),
                false => self.address(&names.replica_service(), &services.replica),
            },
            primary,
            pooler: self.spec.pooler.as_ref().map(|_| self.address(&names.pooler(), &services.pooler)),
            authorities: self.authorities.clone(),
            templates: self.spec.secrets.keys.clone(),
        }
    }

    fn address(&self, service: &str, settings: &ServiceSettings) -> Address {
        Address { host: format!("{service}.{}.svc", self.snapshot.namespace()), port: settings.port() }
    }

    /// A cluster of one has no standby to read from, and one that has grown has none until a clone is done.
    fn reads_go_to(&self, primary: &Address) -> bool {
        let published = self.snapshot.secret(&self.snapshot.names().superuser_secret(), REPLICA_HOST_KEY);
        let mut instances = self.snapshot.topology.instances.values();
        let has_standby = instances.any(|it| it.ready && it.role_label.as_deref() == Some(ROLE_REPLICA));
        self.spec.replicas == 1 || (published.as_ref() == Some(&primary.host) && !has_standby)
    }

    /// A merge patch for what has left the spec. An apply would leave what the Secret was created with.
    fn removal(&self, name: &str) -> Option<Value> {
        let live = self.snapshot.ours(Kind::Secret, name)?;
        let (written, wanted) =
            (FROM_SPEC.get(&live.metadata).unwrap_or_default(), SecretEntries::of(&self.spec.secrets));
        let of_pooler = POOLER_KEYS.iter().map(|(key, _)| *key);
        let of_pooler =
            of_pooler.filter(|key| self.spec.pooler.is_none() && !live.data["data"][key].is_null());

        let mut patch = Value::Null;
        for key in written.keys.difference(&wanted.keys).map(String::as_str).chain(of_pooler) {
            patch["data"][key] = Value::Null;
        }
        for key in written.labels.difference(&wanted.labels) {
            patch["metadata"]["labels"][key] = Value::Null;
        }
        for key in written.annotations.difference(&wanted.annotations) {
            patch["metadata"]["annotations"][key] = Value::Null;
        }
        if patch.is_null() {
            return None;
        }
        patch["metadata"]["annotations"][FROM_SPEC.key] =
            json!((!wanted.is_empty()).then(|| FROM_SPEC.encode(&wanted)));
        Some(patch)
    }
}
