//! What only the API server can say. A plan with a question is made again, once the answer is in the world.

use std::fmt;

use super::Plan;
use crate::render::Object;
use crate::size::Amounts;
use crate::world::World;

/// Whether a write would be accepted.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    CreatePod(Object),
    Resize {
        pod: String,
        amounts: Amounts,
    },
    /// Of the PgCluster.
    Scale(u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused(String),
    /// The API server or a webhook failed.
    Unknown(String),
}

impl Plan {
    /// `None` if it has not been asked yet.
    pub(super) fn ask<'a>(&mut self, world: &'a World, question: Question) -> Option<&'a Answer> {
        let answer = world.answers.iter().find(|(asked, _)| *asked == question).map(|(_, answer)| answer);
        if answer.is_none() {
            self.question.get_or_insert(question);
        }
        answer
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreatePod(_) => f.write_str("bring the pods up to date"),
            Self::Resize { pod, .. } => write!(f, "resize Pod {pod}"),
            Self::Scale(count) => write!(f, "follow the StatefulSet to {count} instances"),
        }
    }
}
