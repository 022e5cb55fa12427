//! What `make demo CONTEXT=NAME` refuses to do to a cluster.

use pgkeel_tests::{
    command::run,
    demo::{PROJECT, context, demo},
    prelude::*,
};

/// Everything that the demo would make first.
async fn objects() -> Result<String> {
    kubectl(&["get", "namespaces,crds,deployments,secrets", "--all-namespaces", "--output=name"]).await
}

async fn refuses(attempt: impl Future<Output = Result<Output>>, words: &str) -> Result<()> {
    let before = objects().await?;
    let refusal = attempt.await?.refused()?;
    ensure!(refusal.contains(words), "not {words:?}: {refusal}");
    assert_eq!(objects().await?, before, "{words}");
    Ok(())
}

#[test]
fn the_demo_takes_only_a_named_context_and_leaves_what_is_there_alone() {
    Test::new("demo").run_on_own_plane(async |t, plane| {
        let (context, image) = (context().await?, "IMAGE=lab.local/pgkeel:1");
        refuses(demo(&["CONTEXT=", image]), "CONTEXT: '' is not in your kubeconfig").await?;
        refuses(demo(&["CONTEXT=it's", image]), "CONTEXT: 'it's' is not in your kubeconfig").await?;
        let exported = [&context, "make", "--directory", PROJECT, "demo", image];
        refuses(run("env", &exported, ""), "CONTEXT is set in the environment").await?;
        refuses(demo(&[&context]), "IMAGE: is required").await?;
        refuses(demo(&[&context, "IMAGE=pgkeel"]), "IMAGE: 'pgkeel' is not REGISTRY/NAME").await?;

        plane.apply_chart(&["--set", &format!("watchNamespaces={{{}}}", t.name())])?;
        refuses(demo(&[&context, image]), "only the namespaces in its watchNamespaces").await?;
        plane.apply_chart(&[])?;
        refuses(demo(&[&context, image]), "has no ready operator").await?;
        kubectl(&["delete", "deployment", installation::OPERATOR, "--namespace", installation::NAMESPACE])
            .await?;
        refuses(demo(&[&context, image]), "has the Helm release pgkeel, and no operator").await?;

        plane.uninstall()?;
        t.cluster("orphan").create().await?;
        refuses(demo(&[&context, image]), "has PgClusters and no operator").await
    });
}
