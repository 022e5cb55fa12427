//! Holds `docs/troubleshooting.md` to the reasons in the code, which are its string literals in CamelCase.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Where reasons are written. Those of an agent and of its repository pass into conditions as they are.
const SOURCES: [&str; 15] = [
    "agent/src/backup",
    "agent/src/driver",
    "agent/src/postgres",
    "agent/src/standby",
    "agent/src/start.rs",
    "agent/src/upgrade",
    "common/src/agent/backup.rs",
    "common/src/conditions.rs",
    "operator/src/backup",
    "operator/src/cluster/plan/upgrade/hold.rs",
    "operator/src/cluster/plan/wait.rs",
    "operator/src/cluster/pod_status.rs",
    "operator/src/cluster/status",
    "operator/src/operation",
    "repository/src/error.rs",
];

/// The tables on other pages that the page links to, in place of repeating them.
const LINKED: [(&str, &str); 3] = [
    ("backup.md", "Verification"),
    ("operations.md", "How an operation ends"),
    ("standby.md", "When it cannot follow"),
];

const NO_REASONS: [&str; 5] = [
    // Phases, states and Events.
    "AttemptInterrupted Degraded NotArchiving NotReady Pending Started Stopping Unavailable Updating",
    // Kubernetes' words.
    "ContainerCreating CrashLoopBackOff ErrImagePull Error False ImagePullBackOff Never OnDelete",
    "PodInitializing PodScheduled ReadWriteOnce True",
    // Faults of the repository that only a restore meets, which reports `RestoreFailed`.
    "ArchiveAmbiguous BackupMissing TargetUnreachable",
    // The names of a type and of a field.
    "AccessKey Timeline",
];

/// The code in a file or a folder, without its tests.
fn code(path: &Path) -> String {
    if ["fixture.rs", "manual.rs", "tests", "tests.rs"].iter().any(|name| path.ends_with(name)) {
        return String::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    text.split("\nmod tests {").next().unwrap().to_owned()
}

fn is_camel_case(word: &str) -> bool {
    matches!(word.as_bytes(), [b'A'..=b'Z', b'a'..=b'z', ..])
        && word.bytes().all(|it| it.is_ascii_alphabetic())
}

#[test]
fn the_manual_explains_every_reason_of_a_condition() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let page = |name: &str| fs::read_to_string(project.join("docs").join(name)).unwrap();
    let mut manual = page("troubleshooting.md");
    for (name, heading) in LINKED {
        let link = format!("({name}#{})", heading.to_lowercase().replace(' ', "-"));
        assert!(manual.contains(&link), "docs/troubleshooting.md lacks the link {link}");
        let text = page(name);
        let section = text.split("\n## ").find(|section| section.starts_with(heading));
        manual.push_str(section.unwrap_or_else(|| panic!("docs/{name} lacks the heading {heading:?}")));
    }

    let all = SOURCES.map(|source| code(&project.join(source))).concat();
    let words: BTreeSet<_> = all.split('"').filter(|word| is_camel_case(word)).collect();
    assert!(words.contains("NoPrimary"), "the reasons are no longer string literals");
    let others: Vec<_> = NO_REASONS.iter().flat_map(|words| words.split(' ')).collect();
    let missing: Vec<_> = words
        .into_iter()
        .filter(|word| !others.contains(word) && !manual.contains(&format!("`{word}`")))
        .collect();
    assert!(missing.is_empty(), "add {missing:?} to docs/troubleshooting.md, or to NO_REASONS");
}
