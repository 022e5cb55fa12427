//! Pauses the jobs that extensions run on a schedule. In a copy they would act a second time on whatever they reach.

use anyhow::{Context, anyhow};
use pgkeel_common::agent::PAUSED_JOBS_PREFIX;

use super::{
    Workspace, server,
    settings::{Purpose, preloads},
};
use crate::postgres::session::{Session, identifier, literal};

struct Scheduler {
    /// Also the name of its library.
    extension: &'static str,
    table: &'static str,
    id: &'static str,
    is_active: &'static str,
    /// Lower ids are the extension's own jobs.
    first_id: u32,
}

const SCHEDULERS: [Scheduler; 2] = [
    Scheduler { extension: "pg_cron", table: "job", id: "jobid", is_active: "active", first_id: 0 },
    Scheduler {
        extension: "timescaledb",
        table: "bgw_job",
        id: "id",
        is_active: "scheduled",
        first_id: 1000,
    },
];

/// A scheduler runs only if its library is preloaded.
pub fn may_run(workspace: &Workspace) -> bool {
    SCHEDULERS.iter().any(|it| preloads(&workspace.parameters, it.extension))
}

/// For data that is shut down.
pub async fn pause(workspace: &Workspace) -> anyhow::Result<()> {
    workspace.tell("pausing scheduled jobs");
    let started = server::start(workspace, Purpose::Work).await?;
    let server = started.map_err(|log| anyhow!("the restored data does not start: {}", log.cause()))?;
    let pause_all = async |database: &str, session: &Session| {
        // No trigger is a user's chance to run code as the superuser.
        session.run("set session_replication_role = replica").await?;
        for scheduler in &SCHEDULERS {
            scheduler.pause(database, session).await?;
        }
        Ok(())
    };
    server::in_each_database(workspace, pause_all).await.context("cannot pause the scheduled jobs")?;
    server.stop().await
}

impl Scheduler {
    /// A default of the database notes which jobs were paused, for status and for the statement that resumes them.
    async fn pause(&self, database: &str, session: &Session) -> anyhow::Result<()> {
        let Self { extension, table, id, is_active, first_id } = self;
        // Its schema differs between versions.
        let find = format!(
            "select c.oid::regclass from pg_class c join pg_depend on classid = c.tableoid and objid = c.oid \
             join pg_extension e on refclassid = e.tableoid and refobjid = e.oid \
             where extname = '{extension}' and relname = '{table}' and relkind = 'r'"
        );
        let Some(table) = session.texts(&find).await?.pop() else { return Ok(()) };
        let setting = format!("{PAUSED_JOBS_PREFIX}{extension}");
        // The source may be a copy too, whose jobs are still paused.
        let earlier = format!("string_to_array(current_setting('{setting}', true), ',')::bigint[]");
        let list = format!(
            "select {id} from {table} where {id} >= {first_id} and ({is_active} or {id} = any ({earlier})) order by 1"
        );
        let ids = session.texts(&list).await?.join(",");
        if ids.is_empty() {
            return Ok(());
        }
        tracing::warn!(database, extension, jobs = ids, "its scheduled jobs are paused");
        let pause = format!(
            "update {table} set {is_active} = false where {id} in ({ids}); alter database {} set {setting} = {}",
            identifier(database),
            literal(&ids)
        );
        session.run(&pause).await
    }
}
