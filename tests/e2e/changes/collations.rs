//! The same major, from an image on glibc 2.36 to one on 2.41. It needs the lab.

use pgkeel_tests::{images, process::Signal};

use super::*;

const SETUP: &str = "CREATE TABLE words (id int PRIMARY KEY, word text);
    INSERT INTO words VALUES (1, 'B'), (2, 'a'); CREATE INDEX by_word ON words (word)";
const FILES: &str = "SELECT pg_relation_filenode('by_word'), pg_relation_filenode('words_pkey')";

#[test]
fn an_image_that_sorts_differently_serves_nobody_until_the_indexes_are_rebuilt() {
    Test::new("collations").elections(2).run(async |t| {
        let older = json!({"image": images::minors()?.newer});
        let (shop, before, ledger) = t.cluster("shop").replicas(2).spec(older).under_slow_ledger().await?;
        let (app, standby) = (shop.app().await?, &before.standbys[0]);
        app.connect().await?.commit(SETUP).await?;
        let (files, pods) = (app.query(FILES).await?.concat(), shop.uids().await?);

        shop.edit(json!({"image": images::TRIXIE})).await?;
        let stalled = shop.becomes("Stalled", true).await?;
        assert_eq!(stalled.reason, "CollationChanged");
        let words = [standby, "was version 2.36, and is 2.41", "spec.upgrade.reindex"];
        assert!(words.iter().all(|word| stalled.message.contains(word)), "{stalled:?}");
        let refusal = shop.direct("app", standby).await?.connect().await.err().context("it serves reads")?;
        assert!(format!("{refusal:#}").contains("no pg_hba.conf entry"), "{refusal:#}");
        assert_eq!(t.get(Kind::POD, standby).await?["metadata"]["labels"]["pgkeel.dev/role"], Value::Null);

        // It still holds every commit, and yet the crashed primary comes back in its place.
        shop.voters_become(&[standby]).await?;
        shop.container(&before.primary).await?.signal_postgres(Signal::KILL)?;
        assert_eq!(shop.successor(before.term).await?, before.primary);
        ledger.advances().await?;
        assert_eq!(shop.uids().await?[&before.primary], pods[&before.primary]);
        assert_eq!(app.query(FILES).await?.concat(), files);

        shop.edit(json!({"upgrade": {"reindex": true}})).await?;
        let first = eventually("a client reaches the new image", async || {
            let session = app.connect().await?;
            ensure!(session.value("SELECT version()").await?.contains("Debian"), "it is the old one");
            Ok(session.query(FILES).await?.concat())
        })
        .await?;
        assert!(first[0] != files[0] && first[1] == files[1], "{files:?} became {first:?}");
        assert_eq!(shop.healthy().await?.primary, *standby);
        let stale =
            "SELECT count(*) FROM pg_database WHERE datcollversion <> '2.41' OR oid = 4 AND datallowconn";
        assert_eq!(everywhere(&shop, stale).await?, ["0", "0"]);
        ledger.verify().await.map(drop)
    });
}
