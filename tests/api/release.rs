//! The release's plain manifest, on an API server that has never had pgkeel.

use pgkeel_tests::{command::run, demo::PROJECT, prelude::*};
use tempfile::TempDir;

/// Runs `release/manifests`, and gives the path that the manifest should have.
async fn write(image: &str, directory: &TempDir) -> Result<(Output, String)> {
    let directory = directory.path().to_string_lossy();
    let output = run(format!("{PROJECT}/release/manifests"), &[image, &directory], "").await?;
    Ok((output, format!("{directory}/pgkeel-{}.yaml", env!("CARGO_PKG_VERSION"))))
}

async fn manifest(image: &str) -> Result<String> {
    let directory = TempDir::new()?;
    let (output, path) = write(image, &directory).await?;
    output.ok()?;
    Ok(std::fs::read_to_string(path)?)
}

#[test]
fn one_client_side_apply_installs_the_manifest_and_it_holds_no_secret() {
    Test::new("manifest").run_on_own_plane(async |_, _| {
        let image = "registry.example.com:5000/team/pgkeel:1.10";
        let yaml = manifest(image).await?;
        assert!(yaml == manifest(image).await?, "something in the manifest is generated");
        let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
        assert!(objects.iter().all(|object| object["kind"] != "Secret"));

        // This stores each object in an annotation, which takes at most 256 KiB.
        let applied = run("kubectl", &["apply", "--filename=-"], &yaml).await?;
        assert_eq!(applied.stderr, "");
        assert!(applied.ok()?.contains("/pgclusters.pgkeel.dev created"));
        let deployments = installation::namespace().await?.list(Kind::DEPLOYMENT, "").await?;
        let images: Vec<_> = deployments
            .iter()
            .map(|it| text(&it["spec"]["template"]["spec"]["containers"][0]["image"]))
            .collect();
        assert_eq!(images, [image; 2]);
        Ok(())
    });
}

#[test]
fn an_image_that_nodes_could_not_find_by_its_name_is_refused() {
    Test::new("image").run(async |_| {
        let directory = TempDir::new()?;
        for image in
            ["", "pgkeel:1", "me/pgkeel", "a.example/PgKeel", "a.example/b@sha256:00", "a.example/b|c"]
        {
            let refusal = write(image, &directory).await?.0.refused()?;
            assert!(refusal.contains(&format!("IMAGE: '{image}' is not REGISTRY/NAME")), "{refusal}");
        }
        assert_eq!(std::fs::read_dir(&directory)?.count(), 0);
        Ok(())
    });
}
