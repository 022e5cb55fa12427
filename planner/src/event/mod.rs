//! A Kubernetes Event that is yet to be recorded.

pub mod corrections;
pub mod observed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    /// Distinguishes two Events with the same reason and message.
    pub occasion: String,
}

impl Event {
    pub fn normal(reason: impl AsRef<str>, message: String, occasion: impl ToString) -> Self {
        Self { warning: false, reason: reason.as_ref().to_owned(), message, occasion: occasion.to_string() }
    }

    pub fn warning(reason: impl AsRef<str>, message: String, occasion: impl ToString) -> Self {
        Self { warning: true, ..Self::normal(reason, message, occasion) }
    }
}
