//! Writes within one namespace.

use kube::api::{DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use pgkeel_common::agent::pod::CONTAINER;
use pgkeel_planner::kind::Kind;
use pgkeel_planner::render::Object;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Error, Result};

const MANAGER: &str = "pgkeel-operator";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    /// Passes through admission, and stores nothing.
    DryRun,
}

impl Mode {
    fn params(self) -> PatchParams {
        PatchParams {
            field_manager: Some(MANAGER.into()),
            dry_run: self == Self::DryRun,
            ..PatchParams::default()
        }
    }
}

#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

impl Writer<'_> {
    pub(crate) fn api(self, kind: Kind) -> Api<DynamicObject> {
        crate::dynamic_api(kind, self.client, Some(self.namespace))
    }

    /// Fails if the object exists.
    pub async fn create(self, &Object { kind, ref name, ref body }: &Object, mode: Mode) -> Result<()> {
        let params = PostParams { field_manager: Some(MANAGER.into()), dry_run: mode == Mode::DryRun };
        let created = self.api(kind).create(&params, &serde_json::from_value(body.clone())?).await;
        created.map(drop).map_err(Error::request("create", kind, name))
    }

    /// A server-side apply, which takes over any field that someone else has set.
    pub async fn apply(self, &Object { kind, ref name, ref body }: &Object) -> Result<()> {
        let applied =
            self.api(kind).patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(body)).await;
        applied.map(drop).map_err(Error::request("apply", kind, name))
    }

    /// A JSON merge patch.
    pub async fn merge(self, kind: Kind, name: &str, body: &Value) -> Result<()> {
        let patched = self.api(kind).patch(name, &Mode::Real.params(), &Patch::Merge(body)).await;
        patched.map(drop).map_err(Error::request("patch", kind, name))
    }

    /// Replaces each of these fields whole, with its value in `body`.
    pub async fn overwrite(
        self,
        &Object { kind, ref name, ref body }: &Object,
        fields: &[&str],
    ) -> Result<()> {
        let steps = fields.iter().map(|path| json!({"op": "add", "path": path, "value": body.pointer(path)}));
        let patch = Patch::<()>::Json(serde_json::from_value(steps.collect())?);
        let patched = self.api(kind).patch(name, &Mode::Real.params(), &patch).await;
        patched.map(drop).map_err(Error::request("patch", kind, name))
    }

    /// Sets a PgCluster's replicas. With a version, it fails if the object has changed since.
    pub async fn scale(self, name: &str, version: Option<&str>, count: u16, mode: Mode) -> Result<()> {
        let patch = Patch::Merge(guarded(json!({"replicas": count}), version));
        let scaled = self.api(Kind::PgCluster).patch_subresource("scale", name, &mode.params(), &patch).await;
        scaled.map(drop).map_err(Error::request("scale", Kind::PgCluster, name))
    }

    /// Sets the resources of a pod's database container, and returns the pod. The version is as in a scale.
    pub async fn resize(
        self,
        pod: &str,
        version: Option<&str>,
        resources: Value,
        mode: Mode,
    ) -> Result<DynamicObject> {
        let spec = json!({"containers": [{"name": CONTAINER, "resources": resources}]});
        let patch = Patch::Strategic(guarded(spec, version));
        let resized = self.api(Kind::Pod).patch_subresource("resize", pod, &mode.params(), &patch).await;
        resized.map_err(Error::request("resize", Kind::Pod, pod))
    }

    /// Fails if the name has passed to another object. `grace` replaces a pod's own grace period, in seconds.
    pub async fn delete(self, kind: Kind, name: &str, uid: &str, grace: Option<u32>) -> Result<()> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams { grace_period_seconds: grace, ..DeleteParams::default() };
        let deleted = self.api(kind).delete(name, &params.preconditions(preconditions)).await;
        deleted.map(drop).map_err(Error::request("delete", kind, name))
    }

    /// Fails if the object has changed since this version. With `orphan`, what it owns stays.
    pub async fn delete_at(self, kind: Kind, name: &str, version: &str, orphan: bool) -> Result<()> {
        let preconditions = Preconditions { uid: None, resource_version: Some(version.to_owned()) };
        let params = if orphan { DeleteParams::orphan() } else { DeleteParams::default() };
        let deleted = self.api(kind).delete(name, &params.preconditions(preconditions)).await;
        deleted.map(drop).map_err(Error::request("delete", kind, name))
    }

    /// Replaces the whole status, whoever wrote it. Edits of the object cannot make this fail.
    pub async fn status(self, kind: Kind, of: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let guard = json!({"op": "test", "path": "/metadata/uid", "value": of.uid});
        self.patch_status(kind, of, guard, serde_json::to_value(status)?).await
    }

    /// Replaces the whole status, unless the object has changed since it was read.
    pub async fn swap_status(self, kind: Kind, of: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let guard =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": of.resource_version});
        self.patch_status(kind, of, guard, serde_json::to_value(status)?).await
    }

    async fn patch_status(self, kind: Kind, of: &ObjectMeta, guard: Value, status: Value) -> Result<()> {
        let name = of.name.as_deref().unwrap_or_default();
        let steps = json!([guard, {"op": "add", "path": "/status", "value": status}]);
        let patch = Patch::<()>::Json(serde_json::from_value(steps)?);
        let patched = self.api(kind).patch_status(name, &Mode::Real.params(), &patch).await;
        patched.map(drop).map_err(Error::request("write the status of", kind, name))
    }
}

fn guarded(spec: Value, version: Option<&str>) -> Value {
    let mut patch = json!({"spec": spec});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    patch
}
