//! Whether the image still sorts text as it did when the indexes were built, and rebuilding those for which it does not.
//!
//! PostgreSQL stores the version of each collation. Before 15 it stores none for a database's own, so those that
//! `initdb` imported from the same C library stand for it.

use anyhow::Context;

use super::session::{Row, Session};

const DEFAULT_COLLATION: u32 = 100;
const STALE: &str =
    "collversion is not null and collversion is distinct from pg_collation_actual_version(oid)";
const STALE_DATABASE: &str = "datname = current_database() and datcollversion is not null \
    and datcollversion is distinct from pg_database_collation_actual_version(oid)";
/// It matches no image's version, so going back to the earlier image in the middle of a rebuild is noticed too.
const PARTLY_REBUILT: &str = " (partly rebuilt)";

/// One database's collations, as one session sees them.
pub struct Collations {
    session: Session,
    major: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// The collations that differ, and that the database or an index sorts by.
    pub changed: Vec<VersionMismatch>,
    /// Whether any differs, used or not.
    pub is_stale: bool,
}

#[derive(Debug, PartialEq)]
pub struct VersionMismatch {
    oid: u32,
    /// Such as `collation "en_US" was version 2.36, and is 2.41 in this image`.
    pub description: String,
}

impl Collations {
    pub fn new(session: Session, major: u32) -> Self {
        Self { session, major }
    }

    /// It asks for few versions, since ICU takes a moment over each of its hundreds.
    pub async fn compare(&self) -> anyhow::Result<Comparison> {
        let samples = "select min(oid::bigint)::oid from pg_collation where collversion is not null \
            and oid < 16384 group by collprovider";
        let used = "select unnest(indcollation::oid[]) from pg_index \
            union select refobjid from pg_depend join pg_class c on c.oid = objid and relkind in ('i', 'c') \
            where classid = 'pg_class'::regclass and refclassid = 'pg_collation'::regclass \
            union select rngcollation from pg_range";
        let stale = |among: &str| {
            format!(
                "select oid, format('collation %I', collname) as name, collversion as stored, \
                 pg_collation_actual_version(oid) as actual, collprovider \
                 from (select * from pg_collation where oid in ({among}) offset 0) c where {STALE}"
            )
        };
        let default = if self.major >= 15 {
            format!(
                "select datcollversion, pg_database_collation_actual_version(oid) from pg_database where {STALE_DATABASE}"
            )
        } else {
            format!(
                "select stored, actual from ({}) s, pg_database where collprovider = 'c' \
                 and datname = current_database() and datcollate !~* '^(posix|c|c[.].*)$'",
                stale(samples)
            )
        };
        let ask = format!(
            "select oid, format('%s was version %s, and is %s in this image', name, stored, coalesce(actual, 'unknown')) \
             from (select {DEFAULT_COLLATION}::oid, 'the default collation', * from ({default}) d \
             union all select oid, name, stored, actual from ({}) u) a (oid, name, stored, actual) order by 1",
            stale(used)
        );
        let rows = self.session.rows(&ask).await?;
        let change = |row: &Row| {
            Some(VersionMismatch { oid: row.get(0)?, description: row.get(1).unwrap_or_default() })
        };
        let changed: Vec<_> = rows.iter().filter_map(change).collect();
        let is_stale = !changed.is_empty() || self.session.any(&stale(samples)).await?;
        Ok(Comparison { changed, is_stale })
    }

    /// The quoted names of the indexes that may sort by these.
    pub async fn indexes(&self, changed: &[VersionMismatch]) -> anyhow::Result<Vec<String>> {
        if changed.is_empty() {
            return Ok(Vec::new());
        }
        let oids: Vec<_> = changed.iter().map(|change| change.oid.to_string()).collect();
        // An index of jsonb, rows or ranges compares the text inside them, and names no collation.
        let ask = format!(
            "select format('%I.%I', nspname, relname) from pg_index i join pg_class c on c.oid = indexrelid \
             join pg_namespace n on n.oid = relnamespace \
             where relkind = 'i' and relpersistence <> 't' and indisvalid and indexrelid >= 16384 \
             and (indcollation::oid[] && '{{{}}}' or concat(indexprs, indpred) ~ 'inputcollid[^:]* ({})\\M' \
             or exists (select from pg_attribute a join pg_type t on t.oid = atttypid \
             join pg_opclass o on o.oid = indclass[attnum - 1] join pg_am m on m.oid = opcmethod \
             left join pg_range r on t.oid in (rngtypid, rngmultitypid) \
             where attrelid = indexrelid and (rngcollation <> 0 or amname = 'btree' \
             and (opcintype in ('jsonb'::regtype, 'record'::regtype, 'anyarray'::regtype))))) order by 1",
            oids.join(","),
            oids.join("|")
        );
        let rows = self.session.rows(&ask).await?;
        rows.iter().map(|row| row.get(0).context("the name of an index is not UTF-8. Rename it")).collect()
    }

    /// Call before the first index is rebuilt.
    pub async fn mark_partly_rebuilt(&self) -> anyhow::Result<()> {
        let marked = |column| format!("replace({column}, '{PARTLY_REBUILT}', '') || '{PARTLY_REBUILT}'");
        self.store_versions(&marked("collversion"), &marked("datcollversion")).await
    }

    pub async fn reindex(&self, index: &str) -> anyhow::Result<()> {
        // Before 17, an index's functions may rely on the usual path. They run as the table's owner.
        // A prepared transaction's lock would be waited for in silence.
        let rebuild =
            format!("set local search_path = public; set local lock_timeout = '10s'; reindex index {index}");
        self.session.run(&rebuild).await
    }

    /// Call once every index has been rebuilt.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        self.store_versions("pg_collation_actual_version(oid)", "pg_database_collation_actual_version(oid)")
            .await
    }

    /// `REFRESH VERSION` can store neither a mark nor an unknown version.
    async fn store_versions(&self, of_collation: &str, of_database: &str) -> anyhow::Result<()> {
        let mut statements = format!("update pg_collation set collversion = {of_collation} where {STALE}");
        if self.major >= 15 {
            statements +=
                &format!("; update pg_database set datcollversion = {of_database} where {STALE_DATABASE}");
        }
        self.session.run(&statements).await
    }

    /// Cheap, and differs after a primary has marked or refreshed the versions.
    pub async fn stored_versions(&self) -> anyhow::Result<Vec<String>> {
        let databases = if self.major >= 15 { "union select datcollversion from pg_database" } else { "" };
        self.session
            .texts(&format!("select distinct collversion from pg_collation {databases} order by 1"))
            .await
    }
}

#[cfg(test)]
mod tests;
