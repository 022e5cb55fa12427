//! The life of a release. Each install is from the packaged archive.

use pgkeel_tests::{
    admission::undisturbed_by,
    audit::Quiet,
    command::run,
    installation::{OPERATOR, WEBHOOK},
};

use super::*;

async fn short_names() -> Result<String> {
    kubectl(&["get", "crd", "pgclusters.pgkeel.dev", "--output", "jsonpath={.spec.names.shortNames[*]}"])
        .await
}

#[test]
fn alone_databases_serve_through_an_upgrade_and_an_uninstall_and_a_new_install_adopts_them() {
    Test::new("release").elections(1).exclusive().run(async |t| {
        let (shop, roles, ledger) = t.cluster("shop").replicas(2).under_slow_ledger().await?;
        let pods = shop.uids().await?;

        // A release whose CRD differs from ours.
        let folder = tempfile::tempdir()?;
        let (path, settings) = (folder.path().to_string_lossy(), settings()?);
        run("tar", &["-xf", &settings.chart()?.to_string_lossy(), "-C", &path], "").await?.ok()?;
        let crd = folder.path().join("pgkeel/files/crds/pgclusters.yaml");
        std::fs::write(&crd, std::fs::read_to_string(&crd)?.replace("- pgc\n", "- pgcnext\n"))?;
        let (chart, values) = (format!("{path}/pgkeel"), settings.values()?.to_string_lossy());
        helm(&["upgrade", installation::RELEASE, &chart, "-n", installation::NAMESPACE, "--values", &values])
            .await?;
        let upgraded = short_names().await;
        installation::install(&[]).await?;
        assert_eq!((upgraded?, short_names().await?), ("pgcnext".into(), "pgc".into()));

        undisturbed_by(t, installation::restart(WEBHOOK)).await?;
        let quiet = Quiet::from_now(t).await?;
        installation::restart(OPERATOR).await?;
        // Once it has judged a new cluster, the new leader has been through the old one.
        Test::new("witness")
            .lane(async |other| other.cluster("new").replicas(0).ready().await.map(drop))
            .await?;
        quiet.check().await?;

        installation::uninstall().await?;
        assert_eq!(installation::namespace().await?.list(Kind::DEPLOYMENT, "").await?.len(), 0);
        ledger.advances().await?;
        assert_eq!(shop.uids().await?, pods);
        let agent = format!("--as=system:serviceaccount:{}:shop-agent", t.name());
        let refusal = t.try_kubectl(&["label", "pod", "shop-0", "a=b", &agent], "").await?.refused()?;
        assert!(refusal.contains("metadata.labels: a pgkeel agent may change only"), "{refusal}");
        t.kubectl(&["delete", "pod", &roles.primary]).await?;
        ledger.verify().await?;

        let survivor = &roles.standbys[0];
        let audit = Audit::from_now()?;
        // With no rights beyond this namespace.
        installation::install(&["--set", &format!("watchNamespaces={{{}}}", t.name())]).await?;
        assert_eq!(&shop.healthy().await?.primary, survivor);
        assert_eq!(shop.uids().await?[survivor], pods[survivor]);
        let mut writes = audit.writes(t.name())?;
        writes.retain(|write| write.user.ends_with(":pgkeel-operator"));
        assert!(
            writes.iter().all(|write| ["pgclusters/status", "events"].contains(&&*write.resource)),
            "{writes:#?}"
        );
        t.cluster("new").ready().await?;
        installation::install(&[]).await.map(drop)
    });
}
