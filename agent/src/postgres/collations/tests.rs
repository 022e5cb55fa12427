//! A stored version that no library has stands in for an earlier image.

use super::*;
use crate::postgres::session::testing::TestServer;

const SCHEMA: &str = r#"
    create collation "Old" (locale = 'C'); create collation unused (locale = 'C');
    create type span as range (subtype = text, collation = "Old");
    create table t (id int primary key, word text, bytes text collate "C", old text collate "Old", doc jsonb,
        span span, days daterange);
    create index by_word on t (word); create index by_bytes on t (bytes); create index "by old" on t (old);
    create index by_doc on t (doc); create index by_span on t using gist (span);
    create index by_days on t using gist (days); create index early on t (id) where word < 'm';
    create index early_old on t (id) where bytes < 'm' collate "Old""#;

async fn files(session: &Session) -> Vec<String> {
    session
        .texts("select relfilenode from pg_class where relname in ('by old', 'by_bytes') order by relname")
        .await
        .unwrap()
}

#[tokio::test]
async fn only_indexes_that_sort_by_a_changed_collation_are_rebuilt() {
    for major in [14, 18] {
        let database = TestServer::new(major, "");
        let session = database.session().await;
        session.run(&format!("set local search_path = public; {SCHEMA}")).await.unwrap();
        let collations = Collations::new(session.clone(), major);
        let age = async |which: &str| {
            session.run(&format!("update pg_collation set collversion = '1.0' where {which}")).await.unwrap();
            collations.compare().await.unwrap()
        };
        assert_eq!(collations.compare().await.unwrap(), Comparison::default());
        assert_eq!(age("collname = 'unused'").await.changed, []);

        let changed = age("collname = 'Old'").await.changed;
        assert_eq!(
            changed[0].description,
            r#"collation "Old" was version 1.0, and is unknown in this image"#
        );
        let indexes = collations.indexes(&changed).await.unwrap();
        assert_eq!(indexes, [r#"public."by old""#, "public.by_doc", "public.by_span", "public.early_old"]);

        let (before, versions) = (files(&session).await, collations.stored_versions().await.unwrap());
        for _ in 0..2 {
            collations.mark_partly_rebuilt().await.unwrap();
        }
        let marked = collations.compare().await.unwrap().changed;
        assert!(marked[0].description.contains("version 1.0 (partly rebuilt), and"), "{marked:?}");
        assert_ne!(collations.stored_versions().await.unwrap(), versions);
        collations.reindex(&indexes[0]).await.unwrap();
        collations.refresh().await.unwrap();
        let after = files(&session).await;
        assert!(after[0] != before[0] && after[1] == before[1]);
        assert_eq!(collations.compare().await.unwrap(), Comparison::default());

        // A database that sorts by bytes depends on no library.
        assert_eq!(age("collname = 'POSIX'").await, Comparison { changed: Vec::new(), is_stale: true });
        let libc = if major == 14 { "datcollate = 'en_US.utf8'" } else { "datcollversion = '1.0'" };
        session.run(&format!("update pg_database set {libc} where datname = 'postgres'")).await.unwrap();
        let changed = collations.compare().await.unwrap().changed;
        assert!(changed[0].description.starts_with("the default collation was version 1.0"), "{changed:?}");
        let indexes = collations.indexes(&changed).await.unwrap();
        assert_eq!(indexes, ["public.by_doc", "public.by_span", "public.by_word", "public.early"]);
        collations.refresh().await.unwrap();
        assert_eq!(collations.compare().await.unwrap(), Comparison::default());
    }
}
