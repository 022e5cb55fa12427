//! The `caBundle` of each webhook in the two configurations. The chart owns everything else in them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use pgkeel_pki as pki;
use serde::Deserialize;
use serde_json::{Value, json};

pub struct Registrations {
    name: String,
    apis: [Api<DynamicObject>; 2],
}

/// The two configurations as they were read, where they exist.
pub struct Registered([Option<DynamicObject>; 2]);

fn webhooks(configuration: &DynamicObject) -> impl Iterator<Item = &Value> {
    configuration.data["webhooks"].as_array().into_iter().flatten()
}

fn bundle(webhook: &Value) -> Vec<String> {
    let bytes = ByteString::deserialize(&webhook["clientConfig"]["caBundle"]).unwrap_or_default();
    pki::split_bundle(&String::from_utf8_lossy(&bytes.0))
}

impl Registered {
    /// A configuration that someone deleted calls nobody, so it does not count against a running pod.
    pub fn trusts(&self, anchors: &[String]) -> bool {
        self.0
            .iter()
            .flatten()
            .flat_map(webhooks)
            .all(|webhook| bundle(webhook).iter().any(|found| anchors.contains(found)))
    }

    /// Until both exist, a ready pod would end `helm install --wait` with nothing guarded.
    pub fn require_both(&self) -> Result<()> {
        ensure!(
            self.0.iter().all(Option::is_some),
            "a webhook configuration does not exist. `helm upgrade` makes it"
        );
        Ok(())
    }
}

impl Registrations {
    pub fn new(client: Client, name: &str) -> Self {
        let kinds = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        Self { name: name.to_owned(), apis: kinds.map(|kind| Api::all_with(client.clone(), &kind)) }
    }

    pub fn apis(&self) -> impl Iterator<Item = Api<DynamicObject>> + use<> {
        self.apis.clone().into_iter()
    }

    pub async fn read(&self) -> Result<Registered> {
        let [mutating, validating] = &self.apis;
        let both = tokio::try_join!(mutating.get_opt(&self.name), validating.get_opt(&self.name));
        Ok(Registered(both.context("cannot read the webhook configurations")?.into()))
    }

    /// Writes `wanted` into each configuration that has a bundle which does not `suffice`.
    pub async fn publish(
        &self,
        registered: &Registered,
        wanted: &[String],
        suffice: impl Fn(&[String]) -> bool,
    ) -> Result<()> {
        let pem = ByteString(wanted.concat().into_bytes());
        for (api, found) in self.apis.iter().zip(&registered.0) {
            let Some(found) =
                found.as_ref().filter(|found| !webhooks(found).all(|hook| suffice(&bundle(hook))))
            else {
                continue;
            };
            let hooks: Vec<_> = webhooks(found)
                .map(|hook| json!({"name": hook["name"], "clientConfig": {"caBundle": pem}}))
                .collect();
            let patch =
                json!({"metadata": {"resourceVersion": found.metadata.resource_version}, "webhooks": hooks});
            let params =
                PatchParams { field_manager: Some("pgkeel-webhook".to_owned()), ..PatchParams::default() };
            api.patch(&self.name, &params, &Patch::Strategic(patch))
                .await
                .context("cannot publish the authorities")?;
            tracing::info!(authorities = wanted.len(), "published the authorities");
        }
        Ok(())
    }
}
