use std::net::SocketAddr;

/// Runs PostgreSQL clusters on Kubernetes. Install it with the Helm chart.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "pgkeel-operator", version)]
pub struct Flags {
    /// The image from which database pods copy the agent.
    #[arg(long)]
    pub agent_image: String,

    /// The image of a pooler whose spec names none. The default is the agent image's name with `-pooler`.
    #[arg(long)]
    pub pooler_image: Option<String>,

    /// A namespace to manage. Repeat it for more. Without it, all are managed.
    #[arg(long = "namespace")]
    pub namespaces: Vec<String>,

    /// The DNS suffix of the Kubernetes cluster.
    #[arg(long, default_value = pgkeel_planner::settings::DEFAULT_CLUSTER_DOMAIN)]
    pub cluster_domain: String,

    /// This replica's name in the leader election. No two running replicas may share it.
    #[arg(long, env = "POD_NAME")]
    pub identity: String,

    /// Where to answer probes. The default is port 8080 of every address.
    #[arg(long)]
    pub health_address: Option<SocketAddr>,
}
