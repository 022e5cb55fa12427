//! Which superuser the agent logs in as. A copy of a source without the superuser `postgres` cannot get that
//! role before its promotion, so one of the source's own stands in until then.

use std::{fs, io};

use anyhow::Context;
use parking_lot::Mutex;
use pgkeel_common::agent::{SUPERUSER, standby::is_plain_role};

use super::{
    Postgres,
    session::{Endpoint, explain},
};
use crate::{
    files,
    volume::{self, Volume},
};

/// On the volume, as the role's bare name.
const FILE: &str = "superuser";
const SUPERUSERS: &str = "select rolname from pg_catalog.pg_roles where rolsuper and rolcanlogin";

/// Like the socket, it is the same for every session of this process.
static SUBSTITUTE: Mutex<Option<String>> = Mutex::new(None);

pub fn role() -> String {
    SUBSTITUTE.lock().as_deref().unwrap_or(SUPERUSER).to_owned()
}

fn set(name: Option<String>) {
    *SUBSTITUTE.lock() = name;
}

pub(super) fn load(volume: &Volume) {
    set(fs::read_to_string(volume.own_file(FILE)).ok().filter(|name| is_plain_role(name)));
}

pub fn log_in_as(postgres: &Postgres, name: &str) -> io::Result<()> {
    let path = postgres.volume.own_file(FILE);
    if name == role() || !is_plain_role(name) {
        return Ok(());
    } else if name == SUPERUSER {
        files::remove(&path)?;
    } else {
        volume::replace_durably(&path, name.as_bytes())?;
    }
    set(Some(name.to_owned()));
    Ok(())
}

/// Asks the local copy, as the one role that is known to exist in it.
pub async fn find_superuser(postgres: &Postgres, user: &str) -> anyhow::Result<()> {
    let session =
        Endpoint { user: user.into(), ..Endpoint::local() }.open_unprivileged().await.map_err(explain)?;
    let names = session.texts(&format!("{SUPERUSERS} order by rolname <> '{SUPERUSER}', oid")).await?;
    Ok(log_in_as(postgres, names.first().context("no superuser may log in")?)?)
}

pub async fn return_to_postgres(postgres: &Postgres) -> anyhow::Result<()> {
    let is_due = role() != SUPERUSER && postgres.mode.borrow().relay.is_none();
    if is_due && postgres.session().await?.any(&format!("{SUPERUSERS} and rolname = '{SUPERUSER}'")).await? {
        log_in_as(postgres, SUPERUSER)?;
    }
    Ok(())
}
