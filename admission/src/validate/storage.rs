//! Storage, validated against the PVCs that exist and what their class can do.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pgkeel_common::annotations::Data;
use pgkeel_common::api::{AutoGrow, PgClusterSpec};
use pgkeel_common::budget::LEAST_VOLUME;
use pgkeel_common::pvc::has_volume;
use pgkeel_common::quantity::Quantity;
use pgkeel_common::text::quoted;

use super::{Rule, Subject, ValidationContext, Verdict};

const SIZE: &str = "spec.storage.size";
const CLASS: &str = "spec.storage.storageClassName";

const MIN_SIZE: Quantity = Quantity::from_bytes(LEAST_VOLUME);

/// A data volume that exists, or is about to.
struct Volume {
    /// How a message calls it.
    title: String,
    class: Option<String>,
    requested: Quantity,
    capacity: Option<Quantity>,
}

impl Volume {
    fn of_pvc(title: String, pvc: &PersistentVolumeClaim) -> Option<Self> {
        let spec = pvc.spec.as_ref()?;
        let requested = spec.resources.as_ref()?.requests.as_ref()?.get("storage")?.try_into().ok()?;
        let capacity =
            pvc.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage")?.try_into().ok());
        Some(Self { title, class: spec.storage_class_name.clone(), requested, capacity })
    }

    /// A request above the capacity is a growth that has not happened. A capacity above the request is the
    /// provisioner's rounding.
    fn held(&self) -> Quantity {
        self.capacity.map_or(self.requested, |capacity| capacity.min(self.requested))
    }

    fn must_grow_for(&self, size: Quantity) -> bool {
        size > self.requested && self.capacity.is_none_or(|capacity| size > capacity)
    }

    /// Why it cannot grow, and the first way out.
    fn why_not_expandable(&self, context: &ValidationContext) -> Option<String> {
        let title = &self.title;
        match self.class.as_deref().filter(|class| !class.is_empty()) {
            Some(name) => (context.storage_class(name)?.allow_volume_expansion != Some(true)).then(|| {
                format!(
                    "StorageClass {name} of {title} does not allow expansion. \
                     Set allowVolumeExpansion on it if its driver can"
                )
            }),
            None => self
                .capacity
                .map(|_| format!("{title} has no StorageClass to expand it. Keep {}", self.held())),
        }
    }
}

/// The PVCs that have a volume. The operator replaces the others, so they stand in the way of nothing.
fn bound(&Subject { name, context, .. }: &Subject) -> Vec<Volume> {
    let volume = |pvc: &PersistentVolumeClaim| Volume::of_pvc(format!("PVC {}", pvc.name_any()), pvc);
    let mut volumes: Vec<_> =
        context.pvcs_of(name).filter(|pvc| has_volume(pvc)).filter_map(volume).collect();
    volumes.sort_by(|a, b| a.title.cmp(&b.title));
    volumes
}

/// The bound PVCs or, before there is a StatefulSet, the volume that the stored spec is about to create.
fn volumes(subject @ &Subject { context, .. }: &Subject) -> Vec<Volume> {
    let bound = bound(subject);
    if !bound.is_empty() || context.stateful_set.is_some() || context.data == Data::Absent {
        return bound;
    }
    // Unless it is paused, the operator may be acting on the stored spec at this moment.
    let planned = || {
        let storage = &context.previous.filter(|spec| !spec.paused)?.storage;
        let class = storage.storage_class_name.as_deref().or(context.default_storage_class());
        Some(Volume {
            title: "the volume being made".to_owned(),
            class: class.map(str::to_owned),
            requested: storage.size().ok().filter(|size| *size >= MIN_SIZE)?,
            capacity: None,
        })
    };
    planned().into_iter().collect()
}

/// Without data it only warns, since the edit may be a correction. The operator never deletes a bound PVC.
fn refuse(
    context: &ValidationContext,
    volume: &Volume,
    rule: Rule,
    field: &str,
    message: String,
    verdict: &mut Verdict,
) {
    if context.data != Data::Absent {
        return verdict.add(rule, field, message);
    }
    let message = format!(
        "applies to new PVCs, and {} is bound already. No instance has found data on it. To replace it, delete it \
         and its pod.",
        volume.title
    );
    verdict.add(Rule::StorageNotReplaced, field, message);
}

pub(super) fn size(subject @ Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let Some(size) = spec.storage.size().ok().filter(|size| *size < MIN_SIZE) else { return };
    // A cluster that is this small already may stay so, or grow in steps.
    let is_no_smaller = |old: &PgClusterSpec| old.storage.size().is_ok_and(|old| old <= size);
    if !context.previous.is_some_and(is_no_smaller)
        && bound(subject).iter().all(|volume| volume.held() != size)
    {
        let message =
            format!("{size} cannot hold an empty database and its WAL. Give it at least {MIN_SIZE}.");
        verdict.add(Rule::StorageTooSmall, SIZE, message);
    }
}

pub(super) fn class(subject @ Subject { name, spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let named = spec.storage.storage_class_name.as_deref();
    // An empty name asks for a volume that has no class.
    if let Some(name) = named.filter(|name| !name.is_empty())
        && verdict.object_name(CLASS, name)
        && context.storage_classes.is_some()
        && context.storage_class(name).is_none()
    {
        let message = format!("StorageClass {name} does not exist. The volumes wait until it does.");
        verdict.add(Rule::StorageClassMissing, CLASS, message);
    }
    if named.is_none() && context.storage_classes.is_some() && context.default_storage_class().is_none() {
        let message =
            "is not set, and there is no default StorageClass. The volumes wait until there is one.";
        verdict.add(Rule::StorageClassMissing, CLASS, message);
    }

    // A spec that never named a class is content with any. Dropping the name asks for the default.
    let was_named = context.previous.is_some_and(|spec| spec.storage.storage_class_name.is_some());
    let Some(wanted) = named.or(context.default_storage_class().filter(|_| was_named)) else { return };
    let volumes = volumes(subject);
    let class_of = |volume: &Volume| volume.class.clone().unwrap_or_default();
    // One match is enough: PVCs may have been moved to a new class by hand, one at a time.
    let mut classes = context.pvcs_of(name).map(|pvc| pvc.spec.as_ref()?.storage_class_name.as_deref());
    let matches =
        classes.any(|class| class == Some(wanted)) || volumes.iter().any(|it| class_of(it) == wanted);
    if let Some(volume) = volumes.first().filter(|_| !matches) {
        let message = format!(
            "cannot change from {} to {}: {} cannot move to another class. \
             Keep the class, or dump the data into a new cluster.",
            quoted(&class_of(volume)),
            quoted(wanted),
            volume.title
        );
        refuse(context, volume, Rule::StorageClassChanged, CLASS, message, verdict);
    }
}

pub(super) fn resize(subject @ Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let Ok(size) = spec.storage.size() else { return };
    let volumes = volumes(subject);
    // PVCs that grew by themselves are larger than the size, also after autoGrow has been removed.
    let was_lower = context.previous.and_then(|old| old.storage.size().ok()).is_some_and(|old| old <= size);
    let is_floor = spec.storage.auto_grow.is_some() || was_lower;
    let largest = volumes.iter().rev().max_by_key(|volume| volume.held());
    if let Some(volume) = largest.filter(|volume| !is_floor && size < volume.held()) {
        let (title, held) = (&volume.title, volume.held());
        let message = format!(
            "cannot shrink from {held} to {size}: {title} already holds {held}. \
             Keep {held} or more, or dump the data into a smaller cluster."
        );
        return refuse(context, volume, Rule::StorageShrink, SIZE, message, verdict);
    }
    let mut growing = volumes.iter().filter(|volume| volume.must_grow_for(size));
    if let Some((volume, reason)) =
        growing.find_map(|volume| Some((volume, volume.why_not_expandable(context)?)))
    {
        let held = volume.held();
        let message =
            format!("cannot grow from {held} to {size}: {reason}, or dump the data into a larger cluster.");
        refuse(context, volume, Rule::StorageCannotGrow, SIZE, message, verdict);
    }
}

pub(super) fn auto_grow(subject @ Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let storage = &spec.storage;
    let (Ok(size), Some(Ok(limit))) = (storage.size(), storage.auto_grow.as_ref().map(AutoGrow::limit))
    else {
        return;
    };
    if limit < size {
        let message = format!("{limit} is below the size of {size}. Raise the limit, or remove autoGrow.");
        return verdict.add(Rule::AutoGrowLimit, "spec.storage.autoGrow.limit", message);
    }
    let mut volumes = volumes(subject);
    if volumes.is_empty() || context.data == Data::Absent {
        let class = storage.storage_class_name.as_deref().or(context.default_storage_class());
        let (title, class) = ("the new volumes".to_owned(), class.map(str::to_owned));
        volumes = vec![Volume { title, class, requested: size, capacity: None }];
    }
    if let Some(reason) = volumes.iter().find_map(|volume| volume.why_not_expandable(context)) {
        let message = format!("cannot work: {reason}, or remove autoGrow.");
        verdict.add(Rule::StorageCannotGrow, "spec.storage.autoGrow", message);
    }
}
