//! The disaster drill of `docs/backup.md`, by running the page's own commands.

use std::path::Path;

use pgkeel_tests::{bucket::BUCKET, command::run};

use super::*;

const PAGE: &str = include_str!("../../../docs/backup.md");

async fn bash(folder: &Path, variables: &[String], script: &str) -> Result<String> {
    let folder = format!("--chdir={}", folder.display());
    let mut args = vec![folder.as_str(), "--unset=AWS_SESSION_TOKEN", "--unset=AWS_REGION"];
    args.extend(variables.iter().map(String::as_str).chain(["bash", "-euo", "pipefail", "-c", script]));
    run("env", &args, "").await?.ok()
}

#[test]
fn the_disaster_drill_brings_back_a_cluster_of_which_only_the_repository_is_left() {
    Test::new("disaster").run(async |t| {
        let steps = blocks(PAGE, "Disaster drill")?;
        let [names, kit, list, recovery @ ..] = steps.as_slice() else { bail!("the drill is {steps:#?}") };
        let bucket = Bucket::secure(t).await?;
        let shop = archiving(t, "shop", bucket.repository()).ready().await?;
        note(&shop, 1).await?;
        let stored = shop.back_up("nightly").await?;
        note(&shop, 2).await?;
        shop.archives_all().await?;

        Test::new("drill")
            .lane(async |drill| {
                let variables = [
                    format!("SOURCE={}", t.name()),
                    "CLUSTER=shop".to_owned(),
                    format!("DRILL={}", drill.name()),
                    format!("IMAGE={}", settings()?.image(settings()?.major)),
                    "SIZE=1Gi".to_owned(),
                    format!("ENDPOINT={}", bucket.endpoint),
                    format!("BUCKET={BUCKET}"),
                    format!("PREFIX={}", bucket.prefix),
                    format!("CHECK=SELECT 'notes: ' || ({NOTES})"),
                ];
                let name = |line: &str| Some(line.split_once('=')?.0.to_owned());
                let ours = variables.iter().filter_map(|line| name(line));
                ensure!(names.lines().filter_map(name).eq(ours), "the page sets other variables: {names}");

                let folder = tempfile::tempdir()?;
                bash(folder.path(), &variables, kit).await?;
                destroy(&shop).await?;
                t.delete(Kind::BACKUP, "nightly").await?;

                let no_kubernetes = [variables.as_slice(), &["KUBECONFIG=/dev/null".to_owned()]].concat();
                let listed = bash(folder.path(), &no_kubernetes, list).await?;
                let words = [stored.archive.as_str(), &stored.id, "nightly", "reaches from"];
                ensure!(words.iter().all(|word| listed.contains(word)), "{listed}");

                let said = bash(folder.path(), &variables, &recovery.join("\n")).await?;
                ensure!(said.lines().any(|line| line.trim() == "notes: 1 2"), "{said}");
                Ok(())
            })
            .await
    });
}
