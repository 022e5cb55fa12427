//! Keeps tests apart that would break each other. `.config/nextest.toml` orders them, so that these locks rarely wait.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{Context, Result};

use crate::settings::Settings;

/// Which other tests may run beside one.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Those that use the release's operator.
    ReleaseOperator,
    /// Those that bring their own.
    OwnOperator,
    None,
}

/// A test's right to run, until it is dropped.
pub struct Lock([File; 2]);

impl Lock {
    pub fn acquire(settings: &Settings, sharing: Sharing) -> Result<Self> {
        // One test enters at a time, so that none of another kind slips in between the two steps below.
        let entry = open(settings, "entry")?;
        entry.lock()?;
        let (release, own) = (open(settings, "release-operator")?, open(settings, "own-operator")?);
        let (ours, theirs) = if sharing == Sharing::OwnOperator { (own, release) } else { (release, own) };
        theirs.lock()?;
        if sharing == Sharing::None {
            ours.lock()?;
        } else {
            theirs.unlock()?;
            ours.lock_shared()?;
        }
        Ok(Self([ours, theirs]))
    }

    /// Whether no other test of this kind runs. If so, none starts until the lock is dropped.
    pub fn is_last(&self) -> bool {
        self.0[0].unlock().is_ok() && self.0[0].try_lock().is_ok()
    }
}

fn open(settings: &Settings, name: &str) -> Result<File> {
    let mut cluster = DefaultHasher::new();
    settings.kubeconfig.hash(&mut cluster);
    let folder = env::temp_dir().join(format!("pgkeel-locks-{:x}", cluster.finish()));
    fs::create_dir_all(&folder)?;
    File::create(folder.join(name)).with_context(|| format!("cannot make a lock in {}", folder.display()))
}
