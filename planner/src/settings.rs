//! The operator's flags that a plan depends on.

#[derive(Clone, Debug)]
pub struct Settings {
    /// The image from which database pods copy the agent.
    pub agent_image: String,
    /// The DNS suffix of the Kubernetes cluster.
    pub cluster_domain: String,
}

pub const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";

impl Settings {
    pub fn new(agent_image: &str) -> Self {
        Self { agent_image: agent_image.to_owned(), cluster_domain: DEFAULT_CLUSTER_DOMAIN.to_owned() }
    }
}
