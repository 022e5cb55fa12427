use pgkeel_common::{
    agent::{APP, CorrectionKind, SUPERUSER},
    api::{Extension, Privileges},
    reason::Reason,
};

use super::{databases::GRACE, schedule::INTERVAL, *};
use crate::{postgres::session::testing::TestServer, setup::example_config};

/// A primary's agent, and a superuser who works beside it.
struct Primary {
    server: TestServer,
    user: Session,
    config: Config,
    roles: Roles,
    notes: memberships::TrackedMemberships,
    databases: Databases,
    now: Instant,
}

impl Primary {
    async fn new(major: u32, settings: &str) -> Self {
        let server = TestServer::new(major, settings);
        let role =
            |name: &str, privileges| Role { name: name.into(), password: format!("{name}!"), privileges };
        let report = Privileges { member_of: vec!["pg_monitor".into()], ..Privileges::default() };
        let roles = vec![role(SUPERUSER, None), role(APP, None), role("report", Some(report))];
        let extensions = vec![Extension { name: "pg_stat_statements".into(), ..Extension::default() }];
        let databases =
            vec![Database { name: APP.into(), owner: Some(APP.into()), extensions, readers: Vec::new() }];
        let (user, now) = (server.log_in(SUPERUSER, "postgres").await.unwrap(), Instant::now());
        let config = Config { roles, databases, ..example_config() };
        let (roles, notes, databases) = Default::default();
        let mut primary = Self { server, user, config, roles, notes, databases, now };
        assert_eq!(primary.corrects().await, []);
        primary
    }

    async fn pass(&mut self) -> PassResult {
        let (endpoint, mut outcome) = (&self.server.endpoint, PassResult::default());
        self.now += INTERVAL.max(GRACE);
        sync_roles(endpoint, &mut self.roles, &mut self.notes, &self.config, &mut outcome).await.unwrap();
        self.databases.sync(endpoint, &self.config.databases, self.now, &mut outcome).await.unwrap();
        outcome
    }

    async fn corrects(&mut self) -> Vec<CorrectionKind> {
        let PassResult { problems, corrections } = self.pass().await;
        assert_eq!(problems, []);
        corrections.iter().map(|correction| correction.kind).collect()
    }

    /// As after a failover.
    fn forget(&mut self) {
        (self.roles, self.notes, self.databases) = Default::default();
    }

    async fn assert_writes_nothing(&mut self) {
        let next_transaction = "select pg_snapshot_xmax(pg_current_snapshot())";
        let before: u64 = self.user.value(next_transaction).await.unwrap();
        assert_eq!(self.corrects().await, []);
        assert_eq!(self.user.value::<u64>(next_transaction).await.unwrap(), before);
    }

    async fn sql(&self, sql: &str) -> String {
        self.user.texts(sql).await.unwrap().join(" ")
    }
}

#[tokio::test]
async fn what_sql_changes_is_put_back_and_nothing_is_written_while_all_agrees() {
    for major in [14, 18] {
        let mut primary = Primary::new(major, "").await;
        let catalog = "select concat_ws(',', rolname, rolcanlogin, rolreplication, rolcreatedb, rolconnlimit, \
                coalesce(rolvaliduntil, 'infinity'), pg_has_role(oid, 'pg_monitor', 'usage')) from pg_authid \
            union all select concat_ws(',', datname, datdba::regrole, datconnlimit) from pg_database order by 1";
        let before = primary.sql(catalog).await;
        primary.assert_writes_nothing().await;
        primary.forget();
        primary.assert_writes_nothing().await;

        let app = primary.server.log_in(SUPERUSER, APP).await.unwrap();
        app.run("drop extension pg_stat_statements").await.unwrap();
        let changes = "alter role report createdb connection limit 1 password 'other'; revoke pg_monitor from report; \
            alter role app nologin; alter role postgres password null valid until '2020-01-01'; \
            alter database app owner to report; \
            alter role pgkeel_replication nologin noreplication connection limit 0; \
            alter role pgkeel_replication set session_preload_libraries = absent; \
            alter database postgres connection limit 0; revoke connect on database postgres from public; \
            revoke execute on all functions in schema pg_catalog from pgkeel_replication; \
            revoke execute on function current_setting(text) from public; revoke all on pg_tablespace from public";
        primary.sql(changes).await;
        assert_eq!(primary.corrects().await, [CorrectionKind::AccessRestored, CorrectionKind::RoleRestored]);
        assert_eq!(primary.sql(catalog).await, before);
        for Role { name, password, .. } in &primary.config.roles {
            let verifier =
                primary.sql(&format!("select rolpassword from pg_authid where rolname = '{name}'")).await;
            assert!(pgkeel_platform::scram::matches(password, &verifier, 4096), "{name}");
        }
        assert!(app.any("select from pg_extension where extname = 'pg_stat_statements'").await.unwrap());
        let standby = primary.server.log_in(REPLICATION_ROLE, "postgres").await.unwrap();
        let rewind = "select current_setting('port'), pg_read_binary_file('PG_VERSION') from pg_tablespace";
        standby.run(rewind).await.unwrap();
        primary.assert_writes_nothing().await;
    }
}

#[tokio::test]
async fn a_dropped_database_is_named_and_then_put_back_with_a_trace_even_by_another_primary() {
    let mut primary = Primary::new(16, "").await;
    primary.sql("drop database app with (force)").await;
    primary.forget();
    let problems = primary.pass().await.problems;
    assert!(problems[0].message.contains("\"app\": it has been dropped"), "{problems:?}");
    assert_eq!(primary.corrects().await, [CorrectionKind::DatabaseRecreated]);
    let comment = "select shobj_description(oid, 'pg_database') from pg_database where datname = 'app'";
    assert!(primary.sql(comment).await.contains("It is empty"));

    primary.sql("alter database app allow_connections false").await;
    let problems = primary.pass().await.problems;
    assert!(problems[0].message.contains("\"app\": it takes no connections"), "{problems:?}");
}

#[tokio::test]
async fn a_removed_role_is_locked_once_for_each_removal_and_unlocked_when_it_returns() {
    let mut primary = Primary::new(15, "").await;
    let can_log_in = "select rolcanlogin from pg_roles where rolname = 'report'";
    let removed = |removal: &str| {
        ["report", "dropped"].map(|name| RemovedRole { name: name.into(), removal: removal.into() }).into()
    };
    let open = primary.server.log_in("report", APP).await.unwrap();
    let report = primary.config.roles.pop().unwrap();
    primary.assert_writes_nothing().await;

    primary.config.removed_roles = removed("2");
    primary.forget();
    assert_eq!(primary.corrects().await, [CorrectionKind::RoleLocked]);
    assert_eq!(primary.sql(can_log_in).await, "f");
    end_sessions_of(&primary.user, &primary.config.removed_roles).await.unwrap();
    assert!(open.run("select pg_sleep(60)").await.is_err());

    primary.sql("alter role report login; create role dropped login").await;
    primary.forget();
    primary.assert_writes_nothing().await;
    primary.config.removed_roles = removed("4");
    assert_eq!(primary.corrects().await, [CorrectionKind::RoleLocked]);

    primary.config.removed_roles.clear();
    primary.config.roles.push(report);
    assert_eq!(primary.corrects().await, []);
    assert_eq!(primary.sql(can_log_in).await, "t");
}

#[tokio::test]
async fn no_statistics_activity_or_log_shows_a_verifier() {
    let settings = "shared_preload_libraries = pg_stat_statements\nlog_statement = all\ndebug_print_parse = on\n\
        log_min_duration_statement = 0\nlog_lock_waits = on\ndeadlock_timeout = 1ms\n";
    let mut primary = Primary::new(17, settings).await;
    let monitor = primary.server.log_in("report", APP).await.unwrap();
    // The agent's statement waits for this lock, in plain view, and then fails.
    primary.sql("begin; alter role app createdb").await;
    primary.config.roles[1].password = "new".into();
    let activity = async {
        loop {
            let waiting =
                monitor.texts("select query from pg_stat_activity where wait_event_type = 'Lock'").await;
            if let Some(query) = waiting.unwrap().pop() {
                break query;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let passes = async {
        loop {
            assert!(primary.pass().await.problems[0].message.contains("lock timeout"));
        }
    };
    let activity = tokio::select! { query = activity => query, never = passes => never };
    let statistics = monitor.texts("select query from pg_stat_statements").await.unwrap().concat();
    for shown in [activity, statistics, primary.server.log()] {
        assert!(!shown.contains("SCRAM-SHA-256"), "{shown}");
    }
}

#[tokio::test]
async fn a_default_library_that_turns_logins_away_is_named_with_its_cure() {
    let mut primary = Primary::new(17, "").await;
    let harmless = "alter role report set session_preload_libraries = auto_explain; \
        create role other; alter role other set session_preload_libraries = absent";
    primary.sql(harmless).await;
    assert_eq!(primary.corrects().await, []);
    for target in ["role all", "role app", "database app"] {
        primary.sql(&format!("alter {target} set session_preload_libraries = absent")).await;
        assert!(primary.server.log_in(APP, APP).await.is_err());
        let [Problem { reason, message }] = primary.pass().await.problems.try_into().unwrap();
        assert!(
            reason == Reason::RoleFailed && message.contains(r#"could not access file "absent""#),
            "{message}"
        );
        primary.sql(message.split_once("Run ").unwrap().1.split_once(" as a").unwrap().0).await;
        primary.server.log_in(APP, APP).await.unwrap();
        assert_eq!(primary.corrects().await, []);
    }
}

#[tokio::test]
async fn a_membership_is_revoked_although_its_note_went_with_the_database_postgres() {
    let mut primary = Primary::new(17, "").await;
    primary.user = primary.server.log_in(SUPERUSER, "template1").await.unwrap();
    primary.sql("grant pg_signal_backend to report").await;
    primary.sql("drop database postgres with (force)").await;
    primary.sql("create database postgres template template0").await;
    primary.config.roles[2].privileges = Some(Privileges::default());
    assert_eq!(primary.pass().await.problems, []);
    let held = "select roleid::regrole from pg_auth_members where member = 'report'::regrole";
    assert_eq!(primary.sql(held).await, "pg_signal_backend");
}

#[tokio::test]
async fn defaults_that_weaken_commits_or_make_app_read_only_are_named_and_stay() {
    let mut primary = Primary::new(17, "").await;
    let mut after = async |sql: &str| {
        primary.sql(sql).await;
        assert_eq!(primary.corrects().await, []);
        let Defaults { asynchronous, read_only, .. } = defaults::find(&primary.user).await.unwrap();
        [asynchronous, read_only].map(Option::unwrap_or_default)
    };
    let harmless = "alter role app set synchronous_commit = remote_apply; \
        alter role report set default_transaction_read_only = on";
    assert_eq!(after(harmless).await, ["", ""]);
    let both = "alter database app set synchronous_commit = 'OFF'; \
        alter role report in database app set synchronous_commit = local; \
        alter database app set default_transaction_read_only = 'T'";
    assert_eq!(after(both).await, ["database app, role report in database app", "database app"]);
    assert_eq!(after("alter role app set default_transaction_read_only = off").await[1], "");
    let many = (0..50).map(|n| format!("create role r{n}; alter role r{n} set synchronous_commit = off;"));
    assert!(after(&many.collect::<String>()).await[0].ends_with("role r10, role r11, and more"));
}

#[tokio::test]
async fn an_unlisted_app_loses_what_the_spec_gave_it_once_and_goes_on_logging_in() {
    let mut primary = Primary::new(17, "").await;
    let state = "select concat(rolcanlogin, rolcreatedb, pg_has_role(oid, 'report', 'usage'), rolconnlimit) \
        from pg_roles where rolname = 'app'";
    let member_of = vec!["report".into()];
    primary.config.roles[1].privileges =
        Some(Privileges { createdb: true, connection_limit: Some(9), member_of, ..Privileges::default() });
    assert_eq!(primary.corrects().await, []);
    assert_eq!(primary.sql(state).await, "ttt9");

    primary.config.roles[1].privileges = None;
    primary.config.removed_roles = vec![RemovedRole { name: APP.into(), removal: "2".into() }];
    assert_eq!(primary.corrects().await, []);
    assert_eq!(primary.sql(state).await, "tff-1");
    primary.sql("alter role app createdb").await;
    primary.forget();
    primary.assert_writes_nothing().await;
}

async fn assert_denied(session: &Session, statements: &[&str]) {
    for sql in statements {
        let error = session.run(sql).await.expect_err(sql).to_string();
        assert!(error.contains("permission denied"), "{sql}: {error}");
    }
}

#[tokio::test]
async fn a_reader_reads_present_and_future_tables_of_its_database_and_nothing_else() {
    const NAME: &str = "O'Neil \"é\" $$";
    for major in [14, 18] {
        let mut primary = Primary::new(major, "").await;
        primary.config.databases.push(Database { name: NAME.into(), ..Database::default() });
        primary.sql("create role other login").await;
        assert_eq!(primary.corrects().await, []);
        let log_in = async |user, database| primary.server.log_in(user, database).await.unwrap();
        let (admin, owner, other) =
            (log_in(SUPERUSER, NAME).await, log_in(APP, NAME).await, log_in("other", NAME).await);
        let (reader, elsewhere) = (log_in("report", NAME).await, log_in("report", APP).await);
        log_in(APP, APP).await.run("create table apart ()").await.unwrap();
        let present = "create table present (id serial); create table own (); grant select on own to report";
        owner.run(present).await.unwrap();
        let views = "create view hashes as select rolpassword from pg_authid; create view nested as table hashes; \
            create materialized view stored as select passwd from pg_shadow; \
            create view harmless as select rolname::text from pg_roles";
        admin.run(views).await.unwrap();
        assert_denied(&reader, &["table present"]).await;

        primary.config.databases[1].readers = vec!["report".into()];
        assert_eq!(primary.corrects().await, []);
        primary.assert_writes_nothing().await;
        owner.run(r#"create schema "a b"; create table "a b"."c;" (id serial)"#).await.unwrap();
        reader.run(r#"table present; table present_id_seq; table harmless; table "a b"."c;""#).await.unwrap();
        let hashes = ["table pg_authid", "table pg_shadow", "table hashes", "table nested", "table stored"];
        assert_denied(&reader, &hashes).await;
        assert_denied(&reader, &["delete from present", "select nextval('present_id_seq')"]).await;
        assert_denied(&elsewhere, &["table apart"]).await;

        let later = "create schema theirs authorization other; create table supers (); \
            create view late as table pg_authid; create or replace view harmless as select passwd as rolname from pg_shadow";
        admin.run(later).await.unwrap();
        other.run("create table theirs.first ()").await.unwrap();
        assert_denied(&reader, &["table late"]).await;
        // A migration that is under way holds up no other table, and is no failure.
        other.run("create table theirs.locked ()").await.unwrap();
        other.run("begin; alter table theirs.locked add column a int").await.unwrap();
        assert_eq!(primary.corrects().await, []);
        reader.run("table theirs.first; table supers").await.unwrap();
        assert_denied(&reader, &["table late", "table harmless"]).await;
        other.run("commit; create table theirs.second ()").await.unwrap();
        assert_eq!(primary.corrects().await, []);
        reader.run("table theirs.locked; table theirs.second").await.unwrap();

        primary.config.databases[1].readers = vec!["absent".into(), "other".into()];
        let [Problem { message, .. }] = primary.pass().await.problems.try_into().unwrap();
        assert!(message.contains(r#"role "absent" does not exist"#), "{message}");
        assert_denied(&reader, &["table present", "table supers"]).await;
        reader.run("table own").await.unwrap();
        other.run("table present").await.unwrap();

        primary.config.databases.pop();
        primary.forget();
        assert_eq!(primary.corrects().await, []);
        assert_denied(&other, &["table present"]).await;
    }
}

#[tokio::test]
async fn whoever_took_the_name_of_a_readers_group_gains_nothing() {
    let mut primary = Primary::new(17, "").await;
    primary.sql("create role maker login createrole; create role friend").await;
    let maker = primary.server.log_in("maker", APP).await.unwrap();
    maker.run("create role pgkeel_readers_app login; grant pgkeel_readers_app to friend").await.unwrap();
    primary.config.databases[0].readers = vec!["report".into()];
    assert_eq!(primary.corrects().await, []);
    let members = "select member::regrole from pg_auth_members where roleid = 'pgkeel_readers_app'::regrole";
    assert_eq!(primary.sql(members).await, "report");
    assert!(primary.server.log_in("pgkeel_readers_app", APP).await.is_err());
}
