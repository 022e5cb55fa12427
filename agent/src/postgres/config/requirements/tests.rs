use super::*;
use crate::{postgres::session::testing::TestServer, setup::example_config};

fn config(major: u32, parameters: &[(&str, &str)]) -> Config {
    let parameters = parameters.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Config { major, parameters, ..example_config() }
}

fn kept(usage: &Usage, config: &Config) -> Vec<String> {
    usage.requirements(config).iter().map(|it| format!("{}={}", it.setting, it.kept)).collect()
}

#[tokio::test]
async fn postgresql_starts_with_what_is_kept_and_not_without_any_of_it() {
    for major in [14, 18] {
        let before = ["max_prepared_transactions=5", "wal_level=logical", "max_replication_slots=9"];
        let database = TestServer::new(major, &before.join("\n"));
        let session = database.session().await;
        for statement in [
            "select pg_create_logical_replication_slot('cdc', 'pgoutput')",
            "select pg_create_physical_replication_slot('s' || n) from generate_series(1, 2) n",
            "select pg_replication_origin_create('o' || n) from generate_series(1, 2) n",
            "select pg_replication_origin_advance('o' || n, '0/1') from generate_series(1, 2) n",
            "begin; create table public.t (); prepare transaction 'order'",
        ] {
            session.run(statement).await.unwrap();
        }
        let origins = origins_setting(major).0;
        let lowered = config(major, &[("max_replication_slots", "1"), (origins, "1")]);
        let running = Usage::of_server(&session, major).await.unwrap();
        assert_eq!(kept(&running, &lowered)[..3], before);

        database.stop();
        database.configure("");
        let stopped = Usage::of_files(&database.data(), &database.control()).unwrap();
        let counts = |it: &Usage| (it.prepared, it.slots, it.logical_slots, it.origins);
        assert_eq!([counts(&running), counts(&stopped)], [(1, 3, 1, 2); 2], "{major}");
        assert!(stopped.prepared_locks >= running.prepared_locks && running.prepared_locks > 0);

        let all = kept(&stopped, &lowered);
        assert_eq!(all.len(), if major == 18 { 4 } else { 3 });
        let starts = |without: Option<&String>| {
            let asked = lowered.parameters.iter().map(|(name, value)| format!("{name}={value}"));
            let settings = asked.chain(all.iter().filter(|it| Some(*it) != without).cloned());
            let mut single = std::process::Command::new("postgres");
            single.arg("--single").args(settings.map(|setting| format!("--{setting}"))).arg("postgres");
            database.try_run(&mut single, "").is_ok()
        };
        assert!(starts(None), "{major}: {all:?}");
        for setting in &all {
            assert!(!starts(Some(setting)), "{major} starts without {setting}");
        }
    }
}

#[test]
fn only_what_is_too_low_is_kept() {
    let usage =
        Usage { prepared: 2, prepared_locks: 9, limits: Limits([100, 8, 32, 50, 640]), ..Usage::default() };
    let enough = config(17, &[("max_prepared_transactions", "2")]);
    assert_eq!(kept(&usage, &enough), [""; 0]);
    assert_eq!(kept(&usage, &config(17, &[])), ["max_prepared_transactions=50"]);
    let locked = Usage { prepared_locks: 60_000, ..usage };
    assert_eq!(kept(&locked, &enough), ["max_prepared_transactions=50", "max_locks_per_transaction=640"]);
}

#[test]
fn a_requirement_outlasts_a_quiet_moment_and_ends_with_the_edit_that_meets_it() {
    let usage = Usage { logical_slots: 1, ..Usage::default() };
    let (removed, now) = (config(17, &[]), Instant::now());
    let mut requirements = Requirements::default();
    requirements.note(usage.requirements(&removed), now);
    requirements.note(Vec::new(), now + HOLD_DURATION / 2);

    let mut applied = removed.clone();
    requirements.apply(&mut applied);
    assert_eq!(applied.parameters["wal_level"], "logical");
    assert!(requirements.problems(&removed)[0].message.ends_with("spec.parameters.wal_level"));
    assert_eq!(requirements.problems(&applied), []);
    requirements.note(Vec::new(), now + HOLD_DURATION);
    assert_eq!(requirements.problems(&removed), []);
}
