//! Who may connect: `pg_hba.conf` and `pg_ident.conf`.

use pgkeel_common::{
    agent::{MONITOR_ROLE, REPLICATION_ROLE, SUPERUSER},
    api::Major,
    hba,
};

use super::Inputs;

/// In `pg_ident.conf`. A source has no role of ours, so its copies stream from each other as its superuser.
const PEER_MAP: &str = "pgkeel_peer";

impl Inputs<'_> {
    pub fn hba(&self) -> String {
        let mut ours = vec![
            format!("local all,replication {SUPERUSER} trust"),
            format!("hostssl postgres,replication {REPLICATION_ROLE} all cert"),
            format!("host all,replication {REPLICATION_ROLE} all reject"),
        ];
        let (relay, role) = (self.mode.relay.as_ref(), quoted(&self.role));
        ours.extend((self.role != SUPERUSER).then(|| format!("local all {role} trust")));
        ours.extend(relay.map(|_| format!("hostssl replication {role} all cert map={PEER_MAP}")));
        ours.extend(
            relay
                .and_then(|it| it.user.as_deref())
                .map(|user| format!("local postgres {} trust", quoted(user))),
        );
        if !self.mode.rejects_clients {
            if !self.config.queries.is_empty() {
                ours.push(format!("local all {MONITOR_ROLE} trust"));
                ours.push(format!("host all {MONITOR_ROLE} all reject"));
            }
            ours.extend(self.pooler_rules());
        }
        let default = ["local all all scram-sha-256", "hostssl all all all scram-sha-256"].map(str::to_owned);
        let clients = self.config.hba.as_deref().unwrap_or(&default);
        let clients = if self.mode.rejects_clients { &[] } else { clients };
        ours.iter().chain(clients).map(|line| line.replace(['\n', '\r'], " ") + "\n").collect()
    }

    /// A pooler has applied the user's rules to its client's address. They need not admit its own.
    fn pooler_rules(&self) -> impl Iterator<Item = String> {
        // `md5` asks for SCRAM where the role has such a verifier. A pooler allows MD5 only where a rule does.
        let mut rules =
            self.config.hba.iter().flatten().filter_map(|text| hba::parse(text, Major::NEWEST).ok()?);
        let has_md5 = rules.any(|rule| rule.method == "md5" && rule.applies_to_pooler());
        let method = if has_md5 { "md5" } else { "scram-sha-256" };
        self.poolers.iter().filter(|_| self.config.hba.is_some()).map(move |address| {
            let bits = if address.is_ipv4() { 32 } else { 128 };
            format!("hostssl all all {address}/{bits} {method} clientcert=verify-ca")
        })
    }

    pub fn ident(&self) -> String {
        let map = |_| format!("{PEER_MAP} {REPLICATION_ROLE} {}\n", quoted(&self.role));
        self.mode.relay.as_ref().map(map).unwrap_or_default()
    }
}

/// A name in `pg_hba.conf` or `pg_ident.conf`.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use pgkeel_common::{agent::Config, budget::Room};

    use super::{super::Mode, *};
    use crate::{instance::Instance, setup::example_config};

    fn poolers_rule(rule: &str) -> String {
        let hba = Some(vec!["hostssl all all all scram-sha-256".to_owned(), rule.to_owned()]);
        let inputs = Inputs {
            me: &Instance::example(0),
            config: &Config { hba, ..example_config() },
            mode: &Mode::default(),
            source_address: None,
            poolers: vec![[10, 0, 0, 7].into()],
            room: Room::of_new_volume(1 << 30),
            sized: Vec::new(),
            dir: "/run".as_ref(),
            role: SUPERUSER.to_owned(),
        };
        inputs.hba().lines().find(|line| line.contains("10.0.0.7/32")).unwrap().to_owned()
    }

    #[test]
    fn a_pooler_may_use_md5_only_if_a_rule_for_its_clients_has_that_method() {
        for (rule, method) in [
            ("host all old 10.1.0.0/16 md5", "md5"),
            ("host replication,app old 10.1.0.0 255.255.0.0 \"md5\" # for now", "md5"),
            ("host all md5_x all scram-sha-256", "scram-sha-256"),
            ("host md5 md5 all reject", "scram-sha-256"),
            ("host all all all scram-sha-256 # was md5", "scram-sha-256"),
            ("# host all all all md5", "scram-sha-256"),
            ("local all all md5", "scram-sha-256"),
            ("host replication old all md5", "scram-sha-256"),
        ] {
            assert_eq!(
                poolers_rule(rule),
                format!("hostssl all all 10.0.0.7/32 {method} clientcert=verify-ca"),
                "{rule}"
            );
        }
    }
}
