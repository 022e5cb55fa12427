//! The image must hold a supported PostgreSQL that can read the data.

use pgkeel_common::api::{Major, PgClusterSpec};
use pgkeel_common::text::quoted;

use super::{Rule, Subject, Verdict, upgrade};

/// The field that gives the major.
fn major_field(spec: &PgClusterSpec) -> &'static str {
    match (spec.image.stated_major(), spec.postgres_version) {
        (None, Some(_)) => "spec.postgresVersion",
        _ => "spec.image",
    }
}

pub(super) fn version(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let image = quoted(spec.image.as_str());
    if !spec.image.is_well_formed() {
        let message = format!("{image} is not an image reference. Write it like postgres:{}.", Major::NEWEST);
        verdict.add(Rule::ImageMalformed, "spec.image", message);
    }
    match spec.claimed_major() {
        None => verdict.add(
            Rule::MajorUnknown,
            "spec.image",
            format!(
                "{image} does not tell its major version of PostgreSQL. \
                 Use a tag that does, or set spec.postgresVersion."
            ),
        ),
        Some(major) if Major::new(major).is_none() => {
            let guessed = spec.image.stated_major().is_none() && spec.postgres_version.is_none();
            let advice =
                if guessed { ", or set spec.postgresVersion if the tag means something else" } else { "" };
            let message = format!(
                "PostgreSQL {major} is not supported. Use {} to {}{advice}.",
                Major::OLDEST,
                Major::NEWEST
            );
            verdict.add(Rule::MajorUnsupported, major_field(spec), message);
        }
        Some(_) => {}
    }
    if let (Some(tagged), Some(given)) = (spec.image.stated_major(), spec.postgres_version)
        && tagged != given
    {
        let message = format!(
            "is {given}, but the image {image} holds PostgreSQL {tagged}. Remove it, or correct one of them."
        );
        verdict.add(Rule::MajorConflict, "spec.postgresVersion", message);
    }
}

pub(super) fn fits_the_data(subject: &Subject, verdict: &mut Verdict) {
    let Subject { spec, context, .. } = subject;
    let Some((running, running_major)) = context.running() else { return };
    if let (Some(old), Some(new)) = (running_major, spec.claimed_major())
        && let Some((rule, message)) = upgrade::refusal(subject, old, new)
    {
        verdict.add(rule, major_field(spec), message);
    }
    if let (Some(old), Some(new)) = (running.flavor(), spec.image.flavor())
        && old != new
    {
        let message = format!(
            "cannot move from {old:?} ({running}) to {new:?} ({}): they sort text differently, which corrupts indexes. \
             Stay on {old:?}, or dump the data into a new cluster.",
            quoted(spec.image.as_str()).trim_matches('"')
        );
        verdict.add(Rule::FlavorChanged, "spec.image", message);
    }
    if let (Some(old), Some(new)) = (running.debian_release(), spec.image.debian_release())
        && old != new
    {
        let message = format!(
            "moves from Debian {old} to {new}, whose C library may sort text differently. If the data depends on \
             that, {}.",
            match spec.may_reindex() {
                true => "clients are kept out while its indexes are rebuilt",
                false => "the rollout stops until you set spec.upgrade.reindex",
            }
        );
        verdict.add(Rule::CollationMayChange, "spec.image", message);
    }
}
