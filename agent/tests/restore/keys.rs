//! Restores and verifications that lack the right key.

use std::fs;

use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};

use crate::{assert_says, source::Source, with_damage};

#[tokio::test]
async fn a_wrong_or_missing_key_is_neither_damage_nor_the_end_of_the_wal() {
    let mut source = Source::start(17).await;
    source.increment("plain").await;
    source.encrypt().await;
    source.sql("insert into ledger values (2)");
    source.increment("full").await;
    source.store("dump", Method::Dump, &source.tool("pg_dumpall", &[])).await;
    let needed = source.archive.keys().recipients().remove(0);
    let found = with_damage(&source.object("backups/dump/dump.sql.zst"), || source.verify("dump"));
    assert_eq!(found.outcome, VerifyOutcome::Damaged, "{found:?}");

    fs::rename(source.path("key"), source.path("right")).unwrap();
    let error = source.restore("keyless", &["--backup=plain"]).unwrap_err();
    assert_says(&error, &["/wal/", &needed, "no key was given", "--identity"]);

    source.encrypt().await;
    assert_says(&source.restore("wrong", &[]).unwrap_err(), &["/backups/full/", &needed, "another one"]);
    for id in ["full", "dump"] {
        let found = source.verify(id);
        assert_eq!(found.outcome, VerifyOutcome::Inconclusive, "{found:?}");
        assert_says(&found.message, &[&needed, "keySecretRef"]);
    }
    assert_eq!(source.restore("both", &["--backup=plain", "--identity=right"]).unwrap(), "1,2");
}
