//! `logs`: what the instances and poolers have written, in the order of time, and then what they write.

mod entry;

use std::{
    io::{self, IsTerminal},
    pin::pin,
    time::Duration,
};

use anyhow::{Result, ensure};
use entry::{Entry, Style};
use futures::{AsyncBufReadExt, future::try_join_all};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, ResourceExt, api::LogParams};
use pgkeel_common::{
    agent::{pod::CONTAINER, pooler},
    api::PgCluster,
    names::Names,
};

use crate::{
    connection::Connection,
    failure, instance,
    output::{self, Closed},
    terminal, wait,
};

const RECONNECT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The PgCluster
    cluster: String,
    /// One instance, such as shop-1 or 1; one pooler, such as shop-pooler-0; or `pooler` for all of those. By default, all
    instance: Option<String>,
    /// Go on printing, also when a pod is replaced
    #[arg(short, long)]
    follow: bool,
    /// Only so many of each instance's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only what is newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = wait::duration)]
    since: Option<Duration>,
    /// The logs of the containers that ran before these
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// The container, for a sidecar's logs
    #[arg(short, long)]
    container: Option<String>,
    /// By default, text on a terminal and JSON lines elsewhere
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Style>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = instance::awake(connection.cluster(&args.cluster).await?)?;
    let style = args.output.unwrap_or(if io::stdout().is_terminal() { Style::Text } else { Style::Json });
    let pods = pods(&cluster, args.instance.as_deref(), args.container.as_deref())?;
    let params = LogParams {
        previous: args.previous,
        since_seconds: args
            .since
            .and_then(|since| since.as_secs().try_into().ok())
            .filter(|since| *since > 0),
        // One line at least, to know where to go on from.
        tail_lines: args.tail.map(|lines| i64::from(lines.max(1))),
        timestamps: true,
        ..LogParams::default()
    };
    let mut logs: Vec<_> = pods
        .into_iter()
        .map(|(pod, container)| {
            let params = LogParams { container: Some(container.to_owned()), ..params.clone() };
            Log { api: connection.api(), pod, params, seen: None }
        })
        .collect();

    let (mut entries, mut readable) = (Vec::new(), false);
    for log in &mut logs {
        let keep = |entry: Entry| {
            entries.push(entry);
            Ok(())
        };
        match log.read(keep).await {
            Ok(()) => readable = true,
            Err(error) => terminal::warn(format_args!("{}: {}", log.pod, failure::describe(&error))),
        }
    }
    ensure!(readable || args.follow, "no log of {} can be read", args.cluster);
    if args.tail != Some(0) {
        entries.sort_by_key(|entry| entry.time);
        entries.iter().try_for_each(|entry| output::line(entry.render(style)))?;
    }
    if args.follow {
        try_join_all(logs.into_iter().map(|log| log.follow(style))).await?;
    }
    Ok(())
}

/// The pods to read, each with its container.
fn pods<'a>(
    cluster: &PgCluster,
    given: Option<&str>,
    container: Option<&'a str>,
) -> Result<Vec<(String, &'a str)>> {
    let name = cluster.name_any();
    let (names, database) = (Names(&name), container.unwrap_or(CONTAINER));
    // By the spec too, since a pod that is being replaced is in no status.
    let count = cluster.spec.replicas.max(instance::all(cluster).len().try_into()?);
    let instances = (0..count).map(|ordinal| (format!("{name}-{ordinal}"), database));
    let wanted = cluster.spec.pooler.as_ref().map_or(0, |pooler| pooler.replicas().into());
    let running =
        cluster.status.as_ref().and_then(|status| status.pooler.as_ref()).map_or(0, |it| it.pods.len());
    let poolers = (0..running.max(wanted))
        .map(|ordinal| (format!("{}-{ordinal}", names.pooler()), container.unwrap_or(pooler::CONTAINER)));
    Ok(match given {
        // A sidecar is in no pooler.
        None => instances.chain(poolers.filter(|_| container.is_none())).collect(),
        Some(given) if given.starts_with("pooler") || given.starts_with(&names.pooler()) => {
            let full =
                if given.starts_with(&names.pooler()) { given.to_owned() } else { format!("{name}-{given}") };
            let named: Vec<_> = poolers.filter(|(pod, _)| *pod == full || full == names.pooler()).collect();
            ensure!(
                !named.is_empty(),
                "{name} has no {given:?}. See spec.pooler, and `kubectl pgkeel status {name}`"
            );
            named
        }
        Some(given) => vec![(instance::find(cluster, given)?.name.clone(), database)],
    })
}

struct Log {
    api: Api<Pod>,
    pod: String,
    params: LogParams,
    /// The time of the newest line that was read.
    seen: Option<Timestamp>,
}

impl Log {
    /// Reads on from where the last call ended.
    async fn read(&mut self, mut take: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let (mut params, seen) = (self.params.clone(), self.seen);
        if let Some(seen) = seen {
            // Kubernetes takes whole seconds, so some lines come again.
            params.since_time = Some(Timestamp::from_second(seen.as_second())?);
            (params.since_seconds, params.tail_lines) = (None, None);
        }
        let mut stream = pin!(self.api.log_stream(&self.pod, &params).await?);
        let mut line = Vec::new();
        while stream.read_until(b'\n', &mut line).await? > 0 {
            let entry = Entry::parse(&self.pod, &String::from_utf8_lossy(&line));
            if let Some(entry) = entry.filter(|entry| Some(entry.time) > seen) {
                self.seen = self.seen.max(Some(entry.time));
                take(entry)?;
            }
            line.clear();
        }
        Ok(())
    }

    /// A stream ends with its container, and fails while the pod is away. Only a refusal is final.
    async fn follow(mut self, style: Style) -> Result<()> {
        self.params.follow = true;
        loop {
            if let Err(error) = self.read(|entry| output::line(entry.render(style))).await {
                let refused = matches!(error.downcast_ref::<kube::Error>(),
                    Some(kube::Error::Api(status)) if [401, 403].contains(&status.code));
                if refused || error.is::<Closed>() {
                    return Err(error);
                }
            }
            tokio::time::sleep(RECONNECT).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn poolers_are_read_with_the_instances_or_by_name() {
        let shop = instance::example(json!({"spec": {"pooler": {"mode": "Session"}}}));
        let read = |given| {
            pods(&shop, given, None)
                .map(|all| Vec::from_iter(all.iter().map(|it| format!("{}/{}", it.0, it.1))))
        };
        let poolers = ["shop-pooler-0/pgbouncer", "shop-pooler-1/pgbouncer"];
        assert_eq!(read(None).unwrap()[2..], ["shop-2/postgres", poolers[0], poolers[1]]);
        assert_eq!(read(Some("pooler")).unwrap(), poolers);
        assert_eq!(read(Some("shop-pooler-1")).unwrap(), poolers[1..]);
        assert!(read(Some("pooler-2")).unwrap_err().to_string().starts_with("shop has no \"pooler-2\""));
    }
}
