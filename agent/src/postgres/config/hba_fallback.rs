//! Falls back to the last good rules if PostgreSQL refuses those in `hba`. Admission cannot judge every rule, such
//! as one with a regular expression. PostgreSQL starts without rules that it has not accepted before, so none can
//! stop its start.

use std::fs;

use pgkeel_common::{
    agent::{Config, Problem},
    reason::Reason,
};

use crate::{
    files,
    postgres::{Postgres, session::Session},
};

/// On the volume, so that a new pod has it.
const LAST_GOOD: &str = "hba.json";

type Rules = Option<Vec<String>>;

/// The user's rules that PostgreSQL has refused, and those that stand in until they change.
pub struct Refused {
    rules: Rules,
    instead: Rules,
    cause: String,
}

impl Refused {
    pub fn replace_in(&self, config: &mut Config) {
        if config.hba == self.rules {
            config.hba.clone_from(&self.instead);
        }
    }
}

fn last_good_rules(postgres: &Postgres) -> Option<Rules> {
    serde_json::from_slice(&fs::read(postgres.volume.own_file(LAST_GOOD)).ok()?).ok()
}

/// Another image may refuse what the last one accepted, so a start that has failed casts doubt too.
pub fn are_rules_untried(postgres: &Postgres) -> bool {
    let rules = postgres.setup().config.hba.clone();
    let was_refused =
        postgres.postmaster.borrow().fatal.as_ref().is_some_and(|fatal| fatal.contains("pg_hba.conf"));
    rules.is_some() && (was_refused || last_good_rules(postgres) != Some(rules))
}

pub fn refuse_rules(postgres: &Postgres, config: &Config, cause: String) {
    // Never the default, which may let in more clients than the user meant to.
    let instead = last_good_rules(postgres).filter(|saved| *saved != config.hba).unwrap_or(Some(Vec::new()));
    postgres.refused_rules.send_replace(Some(Refused { rules: config.hba.clone(), instead, cause }));
}

/// Judges the file that a running server was given for `config`.
pub async fn check_rules(
    postgres: &Postgres,
    session: &Session,
    config: &Config,
) -> anyhow::Result<Option<Problem>> {
    // Not every fault comes with a message.
    let faults = "select coalesce(error, 'its log says which') from pg_hba_file_rules \
        where error is not null or type is null limit 1";
    let is_open = || !postgres.mode.borrow().blocks_clients && postgres.checks.borrow().admit_clients();
    let (was_open, fault) = (is_open(), session.texts(faults).await?.pop());
    let is_theirs = was_open && is_open() && postgres.setup().config.hba == config.hba;
    let cause = || {
        let refused = postgres.refused_rules.borrow();
        refused.as_ref().filter(|refused| refused.rules == config.hba).map(|refused| refused.cause.clone())
    };
    match fault {
        _ if !is_theirs => {}
        Some(fault) => {
            refuse_rules(postgres, config, fault);
            postgres.configure(|_| ()).await?;
        }
        None if cause().is_none() => keep_rules(postgres, &config.hba),
        None => {}
    }
    Ok(cause().map(|cause| Problem {
        reason: Reason::BadHba,
        message: format!(
            "PostgreSQL refuses a rule, and runs on the earlier ones: {cause}. Correct spec.hba"
        ),
    }))
}

fn keep_rules(postgres: &Postgres, rules: &Rules) {
    let (path, json) = (postgres.volume.own_file(LAST_GOOD), serde_json::json!(rules).to_string());
    // No snapshot of the volume may hold a password.
    let has_secret = ["ldapbindpasswd", "radiussecrets"].iter().any(|option| json.contains(option));
    // Older rules must not stand in for these, so they go if these cannot be kept, as on a full volume.
    if has_secret || files::write_private(&path, json.as_bytes()).is_err() {
        let _nothing_more_to_try = files::remove(&path);
    }
}
