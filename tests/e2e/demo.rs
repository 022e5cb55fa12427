//! `make demo CONTEXT=NAME`, with the lab as the user's cluster. `tests/api/demo.rs` has its refusals.

use pgkeel_tests::{
    command::run,
    demo::{context, demo},
    installation::NAMESPACE,
    prelude::*,
};

/// Runs the demo and then the commands that it gives for its removal. Returns those.
async fn show_and_remove(variables: &[&str]) -> Result<String> {
    let output = demo(variables).await?;
    let removal =
        output.stdout.split_once("To remove what the demo made:").map(|(_, lines)| lines.trim().to_owned());
    let operations = match removal.as_deref().and_then(|it| it.lines().next()?.rsplit(' ').next()) {
        Some(namespace) => Namespace::existing(namespace).await?.list(Kind::OPERATION, "").await?,
        None => Vec::new(),
    };
    run("bash", &["-ec", removal.as_deref().unwrap_or_default()], "").await?.ok()?;

    let shown = output.ok()?;
    assert!(Condition::of(operations.first().context("it made no operation")?, "Complete")?.holds);
    let moves = ["shop-0, and now shop-1\n", "shop-1, and now shop-0\n"];
    assert!(moves.iter().any(|it| shown.contains(it)) && shown.contains("client errors: 0\n"), "{shown}");
    assert!(!kubectl(&["get", "namespaces", "--output=name"]).await?.contains("pgkeel-demo-"));
    removal.context("it does not say how to remove what it made")
}

async fn revisions() -> Result<String> {
    helm(&["history", installation::RELEASE, "--namespace", NAMESPACE]).await
}

#[test]
fn the_demo_switches_over_and_leaves_an_installation_as_it_is() {
    Test::new("demo").run(async |_| {
        let before = revisions().await?;
        let removal = show_and_remove(&[&context().await?, "IMAGE=lab.local/missing:1"]).await?;
        assert_eq!(removal.lines().count(), 1, "it made only a namespace: {removal}");
        assert_eq!(revisions().await?, before);
        Ok(())
    });
}

#[test]
#[ignore = "it repeats the demo, and no other test can run beside it"]
fn alone_the_demo_installs_pgkeel_where_there_is_none() {
    Test::new("demo").exclusive().run(async |_| {
        let values: Value = serde_saphyr::from_str(&std::fs::read_to_string(settings()?.values()?)?)?;
        let (repository, tag) = (text(&values["image"]["repository"]), text(&values["image"]["tag"]));
        let beside = format!("{repository}-pooler:{tag}");
        pgkeel_tests::lab::lab(&["tag", text(&values["pooler"]["image"]), &beside]).await?;
        installation::uninstall().await?;

        let removal = show_and_remove(&[&context().await?, &format!("IMAGE={repository}:{tag}")]).await?;
        assert!(!removal.contains("delete crd"), "the CRDs were there before: {removal}");
        assert!(installation::namespace().await?.list(Kind::DEPLOYMENT, "").await?.is_empty());
        Ok(())
    });
}
