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

    /// Leave runAsUser, runAsGroup and fsGroup out of the pods of new clusters, for a platform that assigns them.
    #[arg(long)]
    pub omit_fixed_ids: bool,

    /// A port of the API server, which NetworkPolicies let pods reach. Repeat it for more.
    #[arg(long = "api-server-port", default_values_t = pgkeel_planner::settings::DEFAULT_API_SERVER_PORTS)]
    pub api_server_ports: Vec<u16>,

    /// This replica's name in the leader election. No two running replicas may share it.
    #[arg(long, env = "POD_NAME")]
    pub identity: String,

    /// Where to answer probes. The default is port 8080 of every address.
    #[arg(long)]
    pub health_address: Option<SocketAddr>,
}
