//! The small files that a release left on a volume.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use pgkeel_common::agent::SUPERUSER;
use pgkeel_protocol::Ordinal;
use tokio::sync::watch;

use super::{Postgres, bootstrap::swap, config::hba_fallback, superuser};
use crate::{instance::Instance, released::FIRST, setup, volume::Volume};

/// Each start sets the stand-in of the whole process.
pub static ONE_AGENT: Mutex<()> = Mutex::new(());

/// An agent that starts on a volume with these samples, each under its name in the agent's directory.
pub fn start(root: &Path, samples: &[(&str, &str)]) -> Postgres {
    for (name, sample) in samples {
        let path = root.join("pgkeel").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, FIRST.text(sample)).unwrap();
    }
    let me =
        Instance { cluster: "shop".into(), namespace: "ns".into(), ordinal: Ordinal(0), node: "n1".into() };
    let (_, setup) = watch::channel(Arc::new(setup::tests::read(&FIRST.text("config/promotion.json"))));
    Postgres::new(me, Volume::open(root).unwrap(), root.to_owned(), setup, Arc::default())
}

#[test]
fn released_rules_stand_in_for_refused_ones() {
    let _alone = ONE_AGENT.lock();
    let rules = FIRST.open("hba", |text| {
        let root = tempfile::tempdir().unwrap();
        let postgres = start(root.path(), &[]);
        fs::write(root.path().join("pgkeel/hba.json"), text).unwrap();
        let mut config = postgres.setup().config.clone();
        hba_fallback::refuse_rules(&postgres, &config, String::new());
        postgres.refused_rules.borrow().as_ref().unwrap().replace_in(&mut config);
        config.hba
    });
    assert_eq!(
        rules["rules"].as_ref().unwrap(),
        &["local all all reject", "hostssl all all all scram-sha-256"]
    );
    assert_eq!(rules["default"], None);
}

#[test]
fn a_released_stand_in_is_logged_in_as() {
    let (_alone, root) = (ONE_AGENT.lock(), tempfile::tempdir().unwrap());
    let postgres = start(root.path(), &[("superuser", "volume/superuser")]);
    assert_eq!(superuser::role(), "admin");

    let path = root.path().join("pgkeel/superuser");
    superuser::log_in_as(&postgres, SUPERUSER).unwrap();
    assert!(!path.exists());
    superuser::log_in_as(&postgres, "admin").unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), FIRST.text("volume/superuser"));
    superuser::log_in_as(&postgres, SUPERUSER).unwrap();
}

#[test]
fn a_released_swap_that_was_cut_short_gives_the_old_data_back() {
    let (_alone, root) = (ONE_AGENT.lock(), tempfile::tempdir().unwrap());
    let samples = [("copy/file", "volume/copy/file"), ("replaced/file", "volume/replaced/file")];
    let postgres = start(root.path(), &samples);
    swap::settle(&postgres.volume, &postgres.data).unwrap();
    swap::remove_partial(&postgres.volume).unwrap();
    assert_eq!(fs::read_to_string(root.path().join("17/file")).unwrap(), "old");
    assert!(!root.path().join("pgkeel/copy").exists() && !root.path().join("pgkeel/replaced").exists());
}
