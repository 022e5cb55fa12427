//! The limits that tie a standby to its primary.

use pgkeel_common::agent::Config;
pub use pgkeel_common::parameters::STANDBY_LIMITS as LIMITS;

use crate::postgres::session::Session;

/// Values in the order of [`LIMITS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits(pub [u32; 5]);

impl Limits {
    pub fn wanted(config: &Config) -> Self {
        let given = |name| config.parameters.get(name).and_then(|value| value.parse().ok());
        Self(LIMITS.map(|(name, default)| given(name).unwrap_or(default)))
    }

    pub async fn running(session: &Session) -> anyhow::Result<Self> {
        let mut running = Self::default();
        for (value, (name, _)) in running.0.iter_mut().zip(LIMITS) {
            *value = session.value(&format!("show {name}")).await?;
        }
        Ok(running)
    }

    /// The names of those that are above `other`'s.
    pub fn above(self, other: Self) -> impl Iterator<Item = &'static str> {
        (0..LIMITS.len()).filter(move |&at| self.0[at] > other.0[at]).map(|at| LIMITS[at].0)
    }
}
