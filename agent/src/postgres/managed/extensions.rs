//! A database's extensions.

use pgkeel_common::api::Extension;

use crate::postgres::session::{Session, identifier, literal};

pub async fn sync(session: &Session, extension: &Extension) -> anyhow::Result<()> {
    let ask = format!(
        "select extversion, nspname from pg_extension join pg_namespace n on n.oid = extnamespace where extname = {}",
        literal(&extension.name)
    );
    let present = session.rows(&ask).await?.pop().and_then(|row| row.get(0).zip(row.get(1)));
    let mut statements = changes(extension, present);
    if statements.is_empty() {
        return Ok(());
    }
    if let Some(schema) = &extension.schema
        && !session.any(&format!("select from pg_namespace where nspname = {}", literal(schema))).await?
    {
        statements.insert(0, format!("create schema {} authorization pg_database_owner", identifier(schema)));
    }
    // With our own path it would go into pg_catalog. Other extensions may rely on their event triggers.
    let prepare = "select set_config(name, 'on', true) from pg_settings where name = 'event_triggers'; \
        set local search_path = public";
    // One transaction, so that a failure leaves nothing behind.
    session.run(&format!("{prepare}; {}", statements.join("; "))).await
}

/// What leads from the version and schema that are `present` to those that are wanted.
fn changes(
    Extension { name, version, schema }: &Extension,
    present: Option<(String, String)>,
) -> Vec<String> {
    let name = identifier(name);
    let Some((present_version, present_schema)) = present else {
        let schema = schema.as_ref().map(|it| format!(" schema {}", identifier(it))).unwrap_or_default();
        let version = version.as_ref().map(|it| format!(" version {}", literal(it))).unwrap_or_default();
        return vec![format!("create extension {name}{schema}{version} cascade")];
    };
    let update = version.iter().filter(|version| **version != present_version);
    let update = update.map(|version| format!("alter extension {name} update to {}", literal(version)));
    let shift = schema.iter().filter(|schema| **schema != present_schema);
    update
        .chain(shift.map(|schema| format!("alter extension {name} set schema {}", identifier(schema))))
        .collect()
}
