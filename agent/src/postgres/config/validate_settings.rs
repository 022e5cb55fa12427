//! Keeps a user's setting from stopping PostgreSQL's start. A running server shrugs off a value such as an
//! unknown time zone, so it reaches every instance, and then none could start again.
//!
//! Such a setting is left out until its value changes, and reported.

use std::collections::BTreeMap;

use pgkeel_common::{
    agent::{Config, Problem},
    reason::Reason,
};

use super::requirements;
use crate::{
    files::write_private,
    postgres::{
        Postgres,
        session::{Endpoint, is_about_library},
    },
    process,
};

const TRIAL_FILE: &str = "trial.conf";
/// A postmaster gives up on a file without rules. It reads that last, just before it would touch the data.
const NO_RULES: &str = "/dev/null";

/// The settings that PostgreSQL has refused, with the values that it refused.
#[derive(Debug, Default)]
pub struct RejectedSettings(BTreeMap<String, String>);

impl RejectedSettings {
    fn holds(&self, name: &str, value: &String) -> bool {
        self.0.get(name) == Some(value)
    }

    pub fn strip(&self, config: &Config) -> Config {
        let mut config = config.clone();
        config.parameters.retain(|name, value| !self.holds(name, value));
        config
    }

    pub fn problems(&self, config: &Config) -> Vec<Problem> {
        let refused = config.parameters.iter().filter(|(name, value)| self.holds(name, value));
        refused.map(|(name, _)| bad_setting(name)).collect()
    }

    /// Notes the user's settings that `complaint` names, and says whether any is new.
    fn note(&mut self, config: &Config, complaint: &str) -> bool {
        let (before, complaint) = (self.0.clone(), complaint.to_lowercase());
        let named =
            config.parameters.iter().filter(|(name, _)| complaint.contains(&format!("parameter \"{name}\"")));
        self.0.extend(named.map(|(name, value)| (name.clone(), value.clone())));
        self.0 != before
    }
}

pub fn bad_setting(name: &str) -> Problem {
    let message = format!(
        "PostgreSQL refuses the value of {name}, and runs without it. Correct spec.parameters.{name}"
    );
    Problem { reason: Reason::BadSetting, message }
}

type Parameters = BTreeMap<String, String>;

/// Those of `all` that keep PostgreSQL from starting. None, if it does not start without them either.
async fn failing_settings(all: &Parameters, starts: impl AsyncFn(Parameters) -> bool) -> Parameters {
    if all.is_empty() || starts(all.clone()).await || !starts(Parameters::new()).await {
        return Parameters::new();
    }
    let (mut good, mut bad) = (Parameters::new(), all.clone());
    // One may work only beside another that comes later.
    loop {
        let before = bad.len();
        for (name, value) in bad.clone() {
            let mut more = good.clone();
            more.insert(name.clone(), value);
            if starts(more.clone()).await {
                good = more;
                bad.remove(&name);
            }
        }
        if bad.len() == before {
            return bad;
        }
    }
}

/// Renders the files without the settings that PostgreSQL will not load. The start reports any other fault.
///
/// `in_doubt` adds trial starts, which also find a missing library, or more memory than there is.
pub async fn validate(postgres: &Postgres, in_doubt: bool) -> anyhow::Result<()> {
    requirements::read_requirements(postgres).await?;
    let setup = postgres.setup();
    loop {
        postgres.render()?;
        if setup.config.parameters.is_empty() {
            return Ok(());
        }
        let Err(error) = process::run(postgres.command(&["-C", "port"])).await else { break };
        if !postgres
            .rejected_settings
            .send_if_modified(|rejected| rejected.note(&setup.config, &error.to_string()))
        {
            break;
        }
    }
    if in_doubt {
        let config = postgres.rejected_settings.borrow().strip(&setup.config);
        let starts = async |parameters| would_start(postgres, &Config { parameters, ..config.clone() }).await;
        let failing_settings = failing_settings(&config.parameters, starts).await;
        postgres.rejected_settings.send_modify(|rejected| rejected.0.extend(failing_settings));
        postgres.render()?;
    }
    Ok(())
}

async fn would_start(postgres: &Postgres, config: &Config) -> bool {
    let (file, mode) = (postgres.dir.join(TRIAL_FILE), postgres.mode.borrow().clone());
    let write = || anyhow::Ok(write_private(&file, postgres.inputs(config, &mode)?.settings().as_bytes())?);
    if write().is_err() {
        return false;
    }
    let mut trial = postgres.command(&[]);
    trial.arg(format!("--config-file={}", file.display())).arg(format!("--hba_file={NO_RULES}"));
    trial.args(["--listen_addresses=", "--log_min_messages=warning", "--log_error_verbosity=terse"]);
    process::run(trial).await.is_err_and(|error| error.to_string().contains(NO_RULES))
}

/// A running server takes these at a reload, and then turns every new session away, standbys' too.
pub async fn validate_session_libraries(postgres: &Postgres, config: &Config) {
    // A value that is taken back and given again gets another chance.
    postgres
        .rejected_settings
        .send_modify(|rejected| rejected.0.retain(|name, value| config.parameters.get(name) == Some(value)));
    for name in ["session_preload_libraries", "local_preload_libraries"] {
        let Some(value) = config.parameters.get(name) else { continue };
        let Err(error) = Endpoint::local().open_setting(name, value).await else { continue };
        if is_about_library(&error) {
            postgres
                .rejected_settings
                .send_modify(|rejected| drop(rejected.0.insert(name.into(), value.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::example_config;

    #[tokio::test]
    async fn only_the_settings_that_stop_the_start_are_blamed() {
        let all: Parameters =
            ["a", "bad", "needs_z", "worse", "z"].map(|name| (name.into(), "1".into())).into();
        let starts = async |given: Parameters| {
            let has = |name| given.contains_key(name);
            !has("bad") && !has("worse") && (has("z") || !has("needs_z"))
        };
        assert_eq!(Vec::from_iter(failing_settings(&all, starts).await.into_keys()), ["bad", "worse"]);
        assert_eq!(
            failing_settings(&all, async |_| false).await,
            Parameters::new(),
            "the fault is elsewhere"
        );
    }

    #[test]
    fn a_refused_value_is_left_out_until_it_changes() {
        let with = |zone: &str| {
            let parameters =
                [("timezone", zone), ("jit", "off")].map(|(name, value)| (name.into(), value.into()));
            Config { parameters: parameters.into(), ..example_config() }
        };
        let (mut rejected_settings, complaint) =
            (RejectedSettings::default(), r#"LOG:  invalid value for parameter "TimeZone": "Mars""#);
        assert!(
            rejected_settings.note(&with("Mars"), complaint)
                && !rejected_settings.note(&with("Mars"), complaint)
        );
        assert_eq!(Vec::from_iter(rejected_settings.strip(&with("Mars")).parameters.into_keys()), ["jit"]);
        assert_eq!(rejected_settings.problems(&with("Mars")), [bad_setting("timezone")]);
        assert_eq!(
            (rejected_settings.strip(&with("UTC")), rejected_settings.problems(&with("UTC"))),
            (with("UTC"), Vec::new())
        );
    }
}
