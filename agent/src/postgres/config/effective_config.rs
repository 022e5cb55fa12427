//! Has a running PostgreSQL load its files, and finds out what of them is not applied.

use std::collections::BTreeMap;

use pgkeel_common::{
    agent::{Config, Problem},
    sizing::DERIVED,
};

use super::{Mode, hba_fallback, validate_settings::bad_setting};
use crate::postgres::{Postgres, layout::limits::Limits, session::Session};

#[derive(Clone)]
pub struct EffectiveConfig {
    pub problems: Vec<Problem>,
    pub pending_restart: Vec<String>,
    pub settings: BTreeMap<String, String>,
    /// Only limits that were lowered are pending, and this is the primary.
    pub lowers_limits: bool,
    /// This standby still runs at its primary's higher limits.
    pub held: bool,
}

pub async fn load_and_check(
    postgres: &Postgres,
    config: &Config,
    primary: bool,
) -> anyhow::Result<EffectiveConfig> {
    postgres.configure(|_| ()).await?;
    let session = postgres.loaded().await?;
    let mut problems = problems(&session).await?;
    problems.extend(postgres.rejected_settings.borrow().problems(config));
    problems.extend(hba_fallback::check_rules(postgres, &session, config).await?);
    // PostgreSQL leaves the flag on a setting that was added to the file and then taken out again.
    let pending = "select name from pg_settings where pending_restart and (source = 'configuration file' \
        or lower(name) in (select lower(name) from pg_file_settings)) order by 1";
    let mut pending = session.texts(pending).await?;
    let (running, wanted) = (Limits::running(&session).await?, Limits::wanted(&postgres.effective(config)));
    // A standby can lower these only after its primary, so a switchover would never get there.
    let lowered: Vec<_> = running.above(wanted).filter(|_| primary).collect();
    pending.retain(|name| !lowered.contains(&name.as_str()));
    let lowers_limits = !lowered.is_empty() && pending.is_empty();
    // The source of a standby cluster will not lower its own, so nothing waits for that.
    let Mode { floor, relay, .. } = postgres.mode.borrow().clone();
    let held = !primary && relay.is_none() && pending.is_empty() && floor.above(wanted).next().is_some();
    let settings = derived_settings(&session).await?;
    Ok(EffectiveConfig { problems, pending_restart: pending, settings, lowers_limits, held })
}

async fn problems(session: &Session) -> anyhow::Result<Vec<Problem>> {
    let settings = "select lower(name) from pg_file_settings f where error is not null and name is not null \
        and not exists (select from pg_settings s where lower(s.name) = lower(f.name) and pending_restart)";
    Ok(session.texts(settings).await?.iter().map(|name| bad_setting(name)).collect())
}

/// Our own session has values of its own for some, and then the file's are what clients get.
async fn derived_settings(session: &Session) -> anyhow::Result<BTreeMap<String, String>> {
    let sql = format!(
        "select name, coalesce((select max(f.setting) from pg_file_settings f where f.name = s.name and f.applied \
         and s.source = 'client'), current_setting(name)) from pg_settings s where name = any ('{{{}}}')",
        DERIVED.join(",")
    );
    Ok(session.rows(&sql).await?.iter().filter_map(|row| row.get(0).zip(row.get(1))).collect())
}
