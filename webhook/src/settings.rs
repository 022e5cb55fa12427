//! The command line, which the chart writes.

use clap::{Parser, value_parser};

const DAY: u64 = 24 * 3600;

/// The admission webhook of pgkeel.
#[derive(Debug, Parser)]
#[command(name = "pgkeel-webhook", version)]
pub struct Settings {
    /// The namespace of the webhook's Service and Secret.
    #[arg(long)]
    pub namespace: String,

    /// The Service through which the API server calls.
    #[arg(long, default_value = "pgkeel-webhook")]
    pub service: String,

    /// The name of both webhook configurations.
    #[arg(long, default_value = "pgkeel")]
    pub configuration: String,

    /// The Secret in which the replicas keep their CAs.
    #[arg(long, default_value = "pgkeel-webhook-ca")]
    pub authority_secret: String,

    /// Serve the certificate in this TLS Secret, instead of issuing one.
    #[arg(long)]
    pub certificate_secret: Option<String>,

    /// The lifetime of a CA that the webhook makes.
    #[arg(long, default_value_t = 3650 * DAY, value_parser = value_parser!(u64).range(30..=36500 * DAY))]
    pub authority_seconds: u64,

    /// The lifetime of a certificate that the webhook issues.
    #[arg(long, default_value_t = 30 * DAY, value_parser = value_parser!(u64).range(15..=36500 * DAY))]
    pub certificate_seconds: u64,

    /// The TLS port for /mutate and /validate.
    #[arg(long, default_value_t = 8443)]
    pub port: u16,

    /// The plain port for /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8080)]
    pub probe_port: u16,
}

impl Settings {
    /// The name that the API server expects in the certificate.
    pub fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }
}
