//! Mistakes in the settings, and repositories that take nothing. Each is told by its cause.

use pgkeel_tests::{bucket::FULL_BUCKET, link::LinkState};

use super::*;

#[test]
fn a_repository_that_takes_nothing_is_blamed_for_the_real_cause_while_the_database_serves() {
    Test::new("troubles").run(async |t| {
        let (bucket, link) = Bucket::over_link(t).await?;
        let (id, wrong) = (&bucket.server.id, "not-the-secret-key");
        t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "wrong"},
            "stringData": {"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": wrong}}))
            .await?;
        let shop = t.cluster("shop").ready().await?;
        let life = async || shop.superuser().await?.value("SELECT pg_postmaster_start_time()").await;
        let started = life().await?;
        let point_at = async |change: &Value| {
            let mut repository = bucket.repository();
            json_patch::merge(&mut repository["s3"], change);
            shop.edit(
                json!({"backup": {"repository": repository, "verify": false, "archiveTimeoutSeconds": 2}}),
            )
            .await
        };

        let https = format!("https://{}", bucket.server.https);
        let troubles = [
            (json!({"credentialsSecretRef": {"name": "absent"}}), "SecretMissing", ["Secret", "absent"]),
            (json!({"bucket": "nowhere"}), "BucketMissing", ["nowhere", "does not exist"]),
            (json!({"bucket": FULL_BUCKET}), "RepositoryFull", [FULL_BUCKET, "is full"]),
            (json!({"endpoint": https}), "CertificateUntrusted", [&https, "UnknownIssuer"]),
            (
                json!({"credentialsSecretRef": {"name": "wrong"}}),
                "CredentialsRefused",
                ["refused the", "access key"],
            ),
        ];
        let mut outcomes = Vec::new();
        for (change, reason, words) in &troubles {
            point_at(change).await?;
            outcomes.push(fails(&shop, "Archiving", reason, words).await.map(drop));
            shop.ready().await?;
        }
        all(outcomes)?;
        let table = t.kubectl(&["get", "pgc"]).await?;
        assert!(table.contains("NotArchiving") && table.contains("CredentialsRefused"), "{table}");
        let end = shop.request_backup("refused", "Physical").await?.outcome().await?;
        assert!(!end.holds && end.message.contains("refused the credentials"), "{end:?}");
        note(&shop, 1).await?;

        point_at(&json!({})).await?;
        shop.becomes("Archiving", true).await?;
        link.set(LinkState::Down);
        note(&shop, 2).await?;
        fails(&shop, "Archiving", "RepositoryUnreachable", &[&bucket.endpoint]).await?;
        link.set(LinkState::Slow { bytes_per_second: 100_000 });
        shop.archives_all().await?;
        shop.becomes("Archiving", true).await?;
        let random = "SELECT pg_logical_emit_message(true, 'test', string_agg(gen_random_uuid()::text, '')) \
            FROM generate_series(1, 300000)";
        shop.superuser().await?.query(random).await?;
        fails(&shop, "Archiving", "ArchiveLagging", &["waited over 10 s"]).await?;
        link.set(LinkState::Up);
        shop.becomes("Archiving", true).await?;
        let objects = bucket.list().await?;
        assert!(objects.iter().any(|path| path.contains("/wal/00000")), "{objects:#?}");
        assert_eq!(life().await?, started);

        let told = t.kubectl(&["get", "pgc,pgbk,pods,events", "--output", "json"]).await?;
        let logged = t.kubectl(&["logs", "shop-0", "--all-containers"]).await?;
        for key in [wrong, &bucket.server.secret] {
            assert!(!told.contains(key) && !logged.contains(key), "a secret key is shown");
        }
        Ok(())
    });
}

#[test]
fn a_long_outage_costs_the_archive_a_hole_which_is_told_and_mended_and_never_fills_the_volume() {
    Test::new("hole").run(async |t| {
        let (bucket, link) = Bucket::over_link(t).await?;
        let small = json!({"storage": {"size": "512Mi"}});
        let shop = archiving(t, "shop", bucket.repository()).spec(small).ready().await?;
        note(&shop, 1).await?;
        shop.becomes("Archiving", true).await?;
        // So that the gap can be seen before the operator closes it.
        shop.edit(json!({"paused": true})).await?;

        link.set(LinkState::Stalled);
        let admin = shop.superuser().await?.connect().await?;
        // More segments than the whole volume holds.
        for _ in 0..40 {
            admin.query("SELECT pg_logical_emit_message(true, 'test', 'fill'), pg_switch_wal()").await?;
            admin.query("CHECKPOINT").await?;
        }
        note(&shop, 2).await?;
        shop.becomes("Archiving", false).await?;
        link.set(LinkState::Up);
        fails(&shop, "Archiving", "ArchiveBroken", &["backup"]).await?;
        shop.archives_all().await?;

        let copy = restoring(t, "copy", json!({"repository": bucket.repository()})).create().await?;
        fails(&copy, "Ready", "RestoreFailed", &["missing"]).await?;
        shop.edit(json!({"paused": false})).await?;
        shop.scheduled("extra", "Physical").await?.completes().await?;
        shop.becomes("Archiving", true).await?;
        holds(&copy, "1 2").await
    });
}
