//! The webhook's certificate: renewals that nobody notices, and trust that mends itself.

use std::time::SystemTime;

use k8s_openapi::ByteString;
use pgkeel_pki::{Identity, Leaf, Usage, split_bundle};
use pgkeel_tests::{
    admission::undisturbed_by,
    installation::{NAMESPACE, WEBHOOK},
    plane::Plane,
    prelude::*,
};

use super::{dry_run, paused};

const AUTHORITY_SECRET: &str = "pgkeel-webhook-ca";
const CONFIGURATIONS: [&str; 2] =
    ["mutatingwebhookconfiguration/pgkeel", "validatingwebhookconfiguration/pgkeel"];
const DAY: Duration = Duration::from_secs(24 * 3600);

fn certificates(base64: &Value) -> Result<Vec<String>> {
    Ok(split_bundle(&String::from_utf8(serde_json::from_value::<ByteString>(base64.clone())?.0)?))
}

/// The authorities that every webhook trusts. Fails while they differ.
async fn bundle() -> Result<Vec<String>> {
    let list: Value =
        serde_json::from_str(&kubectl(&[&["get", "--output=json"], &CONFIGURATIONS[..]].concat()).await?)?;
    let webhooks = items(&list["items"]).iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let mut bundles: Vec<_> = webhooks.map(|webhook| &webhook["clientConfig"]["caBundle"]).collect();
    bundles.dedup();
    ensure!(bundles.len() == 1, "the bundles differ");
    certificates(bundles[0])
}

/// How many certificates each replica has served.
fn served(plane: &Plane) -> Vec<usize> {
    plane
        .replicas(WEBHOOK)
        .iter()
        .map(|it| it.process.log().matches("serving a new certificate").count())
        .collect()
}

/// Waits until the same two replicas, which nothing would restart, have each served at least `more` new certificates.
async fn renewed(plane: &Plane, before: &[usize], more: usize) -> Result<()> {
    eventually("every replica serves a new certificate", async || {
        let now = served(plane);
        let all = before.iter().zip(&now).all(|(before, now)| *now >= before + more);
        ensure!(now.len() == 2 && all, "{before:?} became {now:?}");
        Ok(())
    })
    .await
}

#[test]
fn no_request_fails_through_restarts_and_renewals_of_the_certificate_and_its_authority() {
    Test::new("renewal").run_on_own_plane(async |t, plane| {
        plane
            .install(&["--set", "webhook.tls.authoritySeconds=60,webhook.tls.certificateSeconds=24"])
            .await?;
        let first = bundle().await?;
        undisturbed_by(t, async {
            plane.restart(WEBHOOK).await?;
            let before = served(plane);
            eventually("the first authority has expired and left the bundle", async || {
                ensure!(!bundle().await?.contains(&first[0]), "it is still there");
                Ok(())
            })
            .await?;
            renewed(plane, &before, 2).await
        })
        .await
    });
}

#[test]
fn trust_mends_itself_whatever_disturbed_it() {
    Test::new("trust").run_on_own_plane(async |t, plane| {
        plane.install(&[]).await?;
        let (system, original) = (installation::namespace().await?, bundle().await?);
        let mended = async || {
            eventually("the Secret and the bundles are as they were", async || {
                let stored =
                    certificates(&system.get(Kind::SECRET, AUTHORITY_SECRET).await?["data"]["ca.crt"])?;
                ensure!(stored == original && bundle().await? == original, "they are not");
                dry_run(t, &paused(t, "shop").manifest()?).await.map(drop)
            })
            .await
        };
        undisturbed_by(t, async {
            system.delete(Kind::SECRET, AUTHORITY_SECRET).await?;
            mended().await?;
            let junk = json!({"stringData": {"0.key": "junk", "ca.crt": "junk"}});
            system.patch(Kind::SECRET, AUTHORITY_SECRET, junk).await?;
            mended().await
        })
        .await?;

        let stranger = Identity::new_ca("stranger", SystemTime::now(), DAY)?.certificate;
        let path = "/webhooks/0/clientConfig/caBundle";
        for configuration in CONFIGURATIONS {
            for patch in [
                json!([{"op": "remove", "path": path}]),
                json!([{"op": "replace", "path": path, "value": ByteString(stranger.clone().into_bytes())}]),
            ] {
                kubectl(&["patch", configuration, "--type=json", "--patch", &patch.to_string()]).await?;
                mended().await?;
            }
        }

        kubectl(&[&["delete"], &CONFIGURATIONS[..]].concat()).await?;
        let replica = plane.add_replica(WEBHOOK)?;
        eventually("a new replica that nothing can trust says so, and is not ready", async || {
            let log = replica.process.log();
            let says_so = log.contains("a webhook configuration does not exist");
            ensure!(says_so && !log.contains("serving a new certificate"), "{log}");
            let answer = replica.ready().await.map_err(anyhow::Error::downcast);
            ensure!(matches!(&answer, Err(Ok(kube::Error::Api(status))) if status.code == 503), "{answer:?}");
            Ok(())
        })
        .await?;
        // Helm makes the configurations anew, with no bundle.
        plane.install(&[]).await?;
        mended().await
    });
}

#[test]
fn a_users_own_certificate_can_move_to_another_authority_unnoticed() {
    Test::new("own-cert").run_on_own_plane(async |t, plane| {
        kubectl(&["create", "namespace", NAMESPACE]).await?;
        let system = installation::namespace().await?;
        let provide = async |dns_name: String| -> Result<String> {
            let authority = Identity::new_ca("own", SystemTime::now(), DAY)?;
            let leaf = Leaf { common_name: "own".into(), dns_names: vec![dns_name], usage: Usage::Server, lifetime: DAY };
            let leaf = authority.issue(&leaf, SystemTime::now())?;
            let data = json!({"tls.crt": leaf.certificate, "tls.key": leaf.key, "ca.crt": authority.certificate});
            system.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": t.name()}, "stringData": data})).await?;
            Ok(split_bundle(&authority.certificate).concat())
        };
        let name = format!("{WEBHOOK}.{NAMESPACE}.svc");
        let first = provide(name.clone()).await?;
        plane.install(&["--set", &format!("webhook.tls.secretName={}", t.name())]).await?;
        assert_eq!(bundle().await?, [first]);

        undisturbed_by(t, async {
            let before = served(plane);
            provide("wrong.example".into()).await?;
            eventually("a replica says what is wrong with it", async || {
                ensure!(plane.replicas(WEBHOOK)[0].process.log().contains("its certificate is not for"), "not yet");
                Ok(())
            })
            .await?;
            let second = provide(name).await?;
            renewed(plane, &before, 1).await?;
            ensure!(bundle().await?.contains(&second), "the new authority is not published");
            // New replicas make the API server shake hands anew.
            plane.restart(WEBHOOK).await
        })
        .await
    });
}
