//! Backups of databases with pg_cron and TimescaleDB, from Debian's packages.

use pgkeel_tests::images::TRIXIE;

use super::*;

const MANUAL: &str = include_str!("../../../docs/restore.md");
/// The foreign key fails to load without `timescaledb.restoring`. The Apache edition has no `add_job`.
const SETUP: &str = "CREATE TABLE allowed AS SELECT generate_series(0, 30) value; ALTER TABLE allowed ADD PRIMARY KEY (value);
    CREATE TABLE readings (at timestamptz PRIMARY KEY, value int REFERENCES allowed);
    SELECT create_hypertable('readings', 'at');
    INSERT INTO readings SELECT '2026-01-01'::timestamptz + n * interval '1 day', n FROM generate_series(1, 30) n;
    CREATE TABLE ticks (pod text);
    SELECT cron.schedule('tick', '1 second', $$INSERT INTO ticks VALUES (current_setting('cluster_name'))$$);
    SELECT cron.alter_job(cron.schedule('idle', '1 second', 'SELECT 1'), active => false);
    INSERT INTO _timescaledb_config.bgw_job
        (application_name, schedule_interval, max_runtime, max_retries, retry_period, proc_schema, proc_name, fixed_schedule)
        VALUES ('mine', '1 day', '0', 0, '1 day', 'public', 'absent', false)";
const ACTIVE: &str = "SELECT concat((SELECT string_agg(jobname, ' ') FROM cron.job WHERE active), '/', \
    (SELECT string_agg(application_name, ' ') FROM timescaledb_information.jobs WHERE job_id >= 1000 AND scheduled))";
const READINGS: &str = "SELECT concat(sum(value), ' in ', count(DISTINCT tableoid)) FROM readings";

/// Verifies a backup and restores it, and finds the copy's jobs paused until the manual's statements resume them.
async fn restores_and_verifies(t: &Namespace, method: &str) -> Result<()> {
    let extensions = ["timescaledb", "pg_cron"].map(|name| json!({"name": name}));
    let spec = json!({"image": TRIXIE, "roles": [{"name": "report"}],
        "databases": [{"name": "app", "extensions": extensions, "readers": ["report"]}],
        "parameters": {"shared_preload_libraries": "timescaledb,pg_cron", "timescaledb.telemetry_level": "off",
            "cron.database_name": "app", "cron.use_background_workers": "on"}});
    let shop = archiving(t, "shop", Bucket::plain(t).await?.repository()).spec(spec.clone()).ready().await?;
    let source = shop.admin().await?;
    eventually("it answers", async || source.connect().await).await?.commit(SETUP).await?;
    let readings = source.value(READINGS).await?;
    assert_eq!(source.value(ACTIVE).await?, "tick/mine");

    let backup = shop.request_backup("chosen", method).await?;
    backup.completes().await?;
    backup.verify_again("now").await?;
    backup.is_found("Sound", "pg_amcheck").await?;

    let copy = restoring(t, "copy", json!({"backupRef": {"name": "chosen"}})).spec(spec).ready().await?;
    let admin = copy.admin().await?;
    let password = copy.secret("role-report", "password").await?;
    let report = Endpoint { user: "report".into(), password, ..admin.clone() };
    assert_eq!(eventually("the reader reads", async || report.value(READINGS).await).await?, readings);
    let more = "INSERT INTO readings VALUES ('2027-01-01', 0) RETURNING tableoid <> 'readings'::regclass";
    assert_eq!(admin.value(more).await?, "t", "a new row goes into a chunk");

    assert_eq!(admin.value(ACTIVE).await?, "/");
    let available = copy.condition("Available").await?.message;
    assert!(available.contains("paused the scheduled jobs in database app"), "{available}");
    let ticked = "SELECT pod FROM ticks WHERE pod NOT LIKE 'shop-%' LIMIT 1";
    assert!(admin.query(ticked).await?.is_empty());
    let resume =
        MANUAL.split("```sql\n").filter_map(|it| it.split("```").next()).find(|it| it.contains("cron.job"));
    admin.query(resume.context("the manual has no such statements")?).await?;
    assert_eq!(admin.value(ACTIVE).await?, "tick/");
    assert_eq!(admin.value("SHOW pgkeel.paused_timescaledb").await?, "1000");
    assert_eq!(eventually("the job runs", async || admin.value(ticked).await).await?, "copy-0");
    Ok(())
}

#[test]
fn a_dump_with_timescaledb_and_pg_cron_verifies_and_restores_with_its_jobs_paused() {
    Test::new("jobs-dump").run(async |t| restores_and_verifies(t, "Dump").await);
}

#[test]
#[ignore = "repeats the dump's test: make soak-repeats"]
fn a_base_backup_with_timescaledb_and_pg_cron_verifies_and_restores_with_its_jobs_paused() {
    Test::new("jobs-base").run(async |t| restores_and_verifies(t, "Physical").await);
}
