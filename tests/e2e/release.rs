//! Installs from the files of a release alone, in a directory outside the checkout.

use std::{env, fs};

use pgkeel_tests::{
    command::run,
    demo::PROJECT,
    installation::{NAMESPACE, OPERATOR, WEBHOOK},
    lab::{NODES, lab},
    plugin,
    prelude::*,
};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// As `make release` names it by default.
const REPOSITORY: &str = "localhost/pgkeel";

struct Download {
    home: TempDir,
    files: String,
}

impl Download {
    /// Copies the release that `PGKEEL_TEST_RELEASE` names, or else packs the build under test as one.
    async fn new() -> Result<Self> {
        let home = TempDir::new()?;
        let files = format!("{}/files", home.path().display());
        if let Ok(release) = env::var("PGKEEL_TEST_RELEASE") {
            run("cp", &["-r", &release, &files], "").await?.ok()?;
        } else {
            let binaries = plugin::binary()?.with_file_name("");
            let pooler = lab(&["pooler-layer"]).await?;
            let args = [REPOSITORY, &binaries.to_string_lossy(), &pooler, &files];
            run(format!("{PROJECT}/release/pack"), &args, "").await?.ok()?;
        }
        Ok(Self { home, files })
    }

    /// Runs a line of bash among the files. It must succeed.
    async fn shell(&self, line: &str) -> Result<String> {
        let home = self.home.path().display();
        let environment = [
            format!("--chdir={}", self.files),
            format!("HOME={home}"),
            format!("KREW_ROOT={home}/.krew"),
            format!("PATH={home}/.krew/bin:{}", env::var("PATH")?),
            "KREW_NO_UPGRADE_CHECK=1".to_owned(),
        ];
        let args: Vec<_> = environment.iter().map(String::as_str).chain(["bash", "-ec", line]).collect();
        run("env", &args, "").await?.ok()
    }

    async fn is_complete(&self) -> Result<()> {
        let verified = self.shell("sha256sum --check --strict SHA256SUMS").await?;
        assert_eq!(verified.lines().count() + 1, fs::read_dir(&self.files)?.count(), "{verified}");

        let bill: Value = serde_json::from_str(&self.shell("cat *.cdx.json").await?)?;
        let lists =
            |start: &str| items(&bill["components"]).iter().any(|it| text(&it["purl"]).starts_with(start));
        for shipped in
            ["cargo/pgkeel-agent", "cargo/rustls", "cargo/indicatif", "deb/debian/pgbouncer", "generic/glibc"]
        {
            assert!(lists(&format!("pkg:{shipped}@")), "the bill of materials lacks {shipped}");
        }
        assert!(!lists("pkg:cargo/proptest@"), "the bill of materials has a crate that only tests use");
        Ok(())
    }

    async fn load_images(&self) -> Result<()> {
        // What an earlier run left would hide an archive with the wrong name.
        let names = [format!("{REPOSITORY}:{VERSION}"), format!("{REPOSITORY}-pooler:{VERSION}")];
        for node in NODES {
            lab(&["on", node, "ctr", "-n", "k8s.io", "images", "remove", &names[0], &names[1]]).await?;
        }
        let load =
            format!(r#"for image in *.oci.tar; do '{}' load "$image"; done"#, settings()?.lab()?.display());
        self.shell(&load).await.map(drop)
    }

    async fn install_plugin(&self) -> Result<()> {
        let krew = lab(&["which", "kubectl-krew"]).await?;
        self.shell(&format!(
            "'{krew}' install --manifest pgkeel-krew.yaml --archive kubectl-pgkeel-*.tar.gz"
        ))
        .await?;
        let found = self.shell("type -P kubectl-pgkeel").await?;
        assert!(found.ends_with("/.krew/bin/kubectl-pgkeel"), "{found}");
        Ok(())
    }

    /// Removes what `helm uninstall` would, so that Helm can install again.
    async fn remove_manifest(&self) -> Result<()> {
        let manifest = fs::read_to_string(format!("{}/pgkeel-{VERSION}.yaml", self.files))?;
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&manifest)?;
        objects.retain(|it| {
            it["kind"] != "Namespace" && it["metadata"]["annotations"]["helm.sh/resource-policy"] != "keep"
        });
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        run("kubectl", &["delete", "--ignore-not-found", "--filename=-"], &list).await?.ok().map(drop)
    }
}

async fn runs_a_cluster_from_the_manifest(download: &Download, t: &Namespace) -> Result<Cluster> {
    download.shell(&format!("kubectl apply -f pgkeel-{VERSION}.yaml")).await?;
    tokio::try_join!(installation::settled(OPERATOR), installation::settled(WEBHOOK))?;
    let shop = t.cluster("shop").replicas(2).poolers(1).ready().await?;
    shop.pooler().await?.query("create table orders as select 'anchor' as item").await?;
    let pooler = t.get(Kind::POD, &shop.pooler_pod(0)).await?["spec"].take();
    assert_eq!(pooler["containers"][0]["image"], format!("{REPOSITORY}-pooler:{VERSION}"));
    assert_eq!(pooler["initContainers"][0]["image"], format!("{REPOSITORY}:{VERSION}"));
    // A second apply would change nothing, so it keeps the CA that the webhook has registered.
    download.shell(&format!("kubectl diff -f pgkeel-{VERSION}.yaml")).await?;
    Ok(shop)
}

#[test]
fn alone_the_manifest_the_chart_and_the_plugin_of_a_release_run_a_cluster_with_a_pooler() {
    Test::new("files").elections(1).exclusive().run(async |t| {
        let download = Download::new().await?;
        tokio::try_join!(
            download.is_complete(),
            download.load_images(),
            download.install_plugin(),
            installation::uninstall()
        )?;

        let shop = runs_a_cluster_from_the_manifest(&download, t).await;
        download.remove_manifest().await?;
        let shop = shop?;

        download
            .shell(&format!("helm install pgkeel pgkeel-{VERSION}.tgz --namespace {NAMESPACE} --wait"))
            .await?;
        let before = shop.healthy().await?;
        download.shell(&format!("kubectl pgkeel --namespace {} switchover shop", t.name())).await?;
        assert_eq!(shop.healthy().await?.primary, before.standbys[0]);
        assert_eq!(shop.pooler().await?.value("select item from orders").await?, "anchor");
        installation::install(&[]).await.map(drop)
    });
}
