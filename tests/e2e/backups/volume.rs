//! A repository on a claim, with schedules and retention, and a restore from it that needs no pgkeel.

use pgkeel_tests::backup::Backup;

use super::*;

const PAGE: &str = include_str!("../../../docs/repository.md");

/// Waits until one physical backup and one dump are left, each with its PgBackup, and returns the former.
async fn only_the_last_are_kept(t: &Namespace, toolbox: &Toolbox, archive: &str) -> Result<Backup> {
    eventually("only the last backup and the last dump are kept", async || {
        let objects = t.list(Kind::BACKUP, "").await?;
        let field = |name| objects.iter().map(move |object| text(&object["status"][name]));
        let (mut ids, methods): (Vec<_>, Vec<_>) = (field("id").collect(), field("method").collect());
        ensure!(methods == ["Dump", "Physical"] && field("phase").all(|it| it == "Complete"), "{methods:?}");
        ids.sort_unstable();
        let stored = toolbox.sh(&format!("ls /backups/{archive}/backups/*/backup.json")).await?;
        ensure!(stored.lines().filter_map(|path| path.rsplit('/').nth(1)).eq(ids), "{stored}");
        Ok(Backup::named(t, text(&objects[1]["metadata"]["name"])))
    })
    .await
}

#[test]
fn a_shared_claim_takes_scheduled_backups_keeps_the_last_and_restores_with_standard_tools() {
    Test::new("claim").run(async |t| {
        let toolbox = Toolbox::start(t).await?;
        let shop = archiving(t, "shop", toolbox.repository()).spread(2).create().await?;
        shop.healthy().await?;
        shop.becomes("Archiving", true).await?;

        toolbox.sh("cat /dev/zero >/backups/ballast || test -s /backups/ballast").await?;
        note(&shop, 1).await?;
        fails(&shop, "Archiving", "RepositoryFull", &["is full"]).await?;
        toolbox.sh("rm /backups/ballast").await?;
        shop.becomes("Archiving", true).await?;

        shop.edit(json!({"backup": {"schedule": "* * * * *", "dumpSchedule": "* * * * *"}})).await?;
        let archive = shop.scheduled("first", "Physical").await?.completes().await?.archive;
        let oldest_segment = format!("ls /backups/{archive}/wal | head -n 1");
        let oldest = toolbox.sh(&oldest_segment).await?;
        for method in ["Physical", "Dump"] {
            shop.scheduled("turn", method).await?.completes().await?;
        }

        let rarely = "0 0 29 2 *";
        shop.edit(
            json!({"backup": {"schedule": rarely, "dumpSchedule": rarely, "retention": {"window": "1s"}}}),
        )
        .await?;
        let last = only_the_last_are_kept(t, &toolbox, &archive).await?;
        eventually("the WAL before that backup is removed", async || {
            ensure!(toolbox.sh(&oldest_segment).await? > oldest, "{oldest} is still there");
            Ok(())
        })
        .await?;
        note(&shop, 2).await?;
        shop.archives_all().await?;

        last.verify_again("now").await?;
        let by_hand = async {
            let steps = blocks(PAGE, "Restoring with standard tools")?.join("\n");
            let id = last.completes().await?.id;
            toolbox.sh(&format!("ARCHIVE=/backups/{archive} BACKUP={id} PGDATA=/work/data\n{steps}")).await?;
            let found = toolbox.sh(&format!(r#"psql -h /tmp -U postgres -Atc "{NOTES}" app"#)).await?;
            ensure!(found == "1 2", "the standard tools restore {found:?}");
            Ok(())
        };
        all([by_hand.await, last.is_found("Sound", "pg_amcheck").await])
    });
}
