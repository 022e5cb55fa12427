//! The processes of one pod of the lab, seen from the machine: what they use, and faults that touch no other test.

use std::{
    fs,
    net::IpAddr,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::{
    command::run,
    namespace::{Kind, Namespace, items, text},
    settings::settings,
};

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

/// The running container `postgres` of a pod.
#[derive(Clone, Debug)]
pub struct Container {
    pub ip: IpAddr,
    id: String,
}

#[derive(Clone, Debug)]
pub struct Process {
    pid: Pid,
    parent: i32,
    /// Whether it is the first process of its container.
    first: bool,
    /// Its command line, which PostgreSQL's processes set to say what they do.
    pub title: String,
}

impl Process {
    /// A process of the machine, such as a child of this one.
    pub fn with_id(id: u32) -> Result<Self> {
        Self::read(id.try_into()?).with_context(|| format!("process {id} has ended"))
    }

    fn read(pid: i32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().last());
        let title = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        Some(Self {
            pid: Pid::from_raw(pid)?,
            parent: field("PPid:")?.parse().ok()?,
            first: field("NSpid:")? == "1",
            title: String::from_utf8_lossy(&title).replace('\0', " ").trim().to_owned(),
        })
    }

    /// Sends a signal. A process that has ended meanwhile is no error.
    /// Whether this absolute path exists in its container. It is far quicker than `kubectl exec`.
    pub fn sees(&self, path: &str) -> bool {
        Path::new(&format!("/proc/{}/root{path}", self.pid)).exists()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        match kill_process(self.pid, signal) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether it runs a binary with the same content as this one.
    pub fn runs(&self, binary: &Path) -> Result<bool> {
        Ok(fs::read(self.proc("exe"))? == fs::read(binary)?)
    }

    /// Its file system, for as long as it runs.
    pub fn root(&self) -> PathBuf {
        self.proc("root")
    }

    /// The most memory that it has ever held, in bytes.
    pub fn peak_memory(&self) -> Result<u64> {
        self.bytes("VmHWM:")
    }

    /// The memory that it holds now, in bytes.
    pub fn resident_memory(&self) -> Result<u64> {
        self.bytes("VmRSS:")
    }

    /// The part of that which no file backs, and which the kernel therefore cannot take away.
    pub fn anonymous_memory(&self) -> Result<u64> {
        self.bytes("RssAnon:")
    }

    /// The processor time of all its threads so far, and of the children that it has waited for.
    pub fn processor_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(self.proc("stat"))?;
        // The program's name may hold anything. After it, the twelfth field is the first of the four times.
        let (_, fields) = stat.rsplit_once(')').context("it has ended")?;
        let ticks = fields.split_whitespace().skip(11).take(4).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    fn bytes(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context("it has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    fn proc(&self, entry: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/{entry}", self.pid.as_raw_nonzero()))
    }

    fn is_postgres(&self) -> bool {
        fs::read_link(self.proc("exe")).is_ok_and(|program| program.ends_with("postgres"))
    }
}

impl Container {
    pub async fn of(namespace: &Namespace, pod: &str) -> Result<Self> {
        Self::named(namespace, pod, "postgres").await
    }

    /// Any other container of a pod.
    pub async fn named(namespace: &Namespace, pod: &str, name: &str) -> Result<Self> {
        settings()?.lab()?;
        let status = namespace.get(Kind::POD, pod).await?["status"].take();
        let container = items(&status["containerStatuses"]).iter().find(|status| status["name"] == name);
        let id = container.and_then(|status| text(&status["containerID"]).strip_prefix("containerd://"));
        let found = Self {
            id: id
                .filter(|id| !id.is_empty())
                .with_context(|| format!("{pod} has no container yet"))?
                .to_owned(),
            ip: text(&status["podIP"]).parse().with_context(|| format!("{pod} has no address"))?,
        };
        found.first().with_context(|| format!("{pod} is not running"))?;
        Ok(found)
    }

    /// Every process in the container's cgroup, and so never one of anything else.
    pub fn processes(&self) -> Result<Vec<Process>> {
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let inside =
            |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|c| c.contains(&self.id));
        Ok(pids.filter(inside).filter_map(Process::read).collect())
    }

    /// The agent.
    pub fn first(&self) -> Result<Process> {
        self.processes()?.into_iter().find(|process| process.first).context("the container has ended")
    }

    /// The largest process that is not PostgreSQL's: the agent, or whatever does its job in another system.
    pub fn supervisor(&self) -> Result<Process> {
        let others = self.processes()?.into_iter().filter(|process| !process.is_postgres());
        others.max_by_key(|process| process.resident_memory().ok()).context("the container has ended")
    }

    /// The server's processes, the postmaster first.
    pub fn postgres(&self) -> Result<Vec<Process>> {
        let mut found = self.processes()?;
        found.retain(Process::is_postgres);
        ensure!(!found.is_empty(), "PostgreSQL is not running");
        let pids: Vec<_> = found.iter().map(|process| process.pid.as_raw_nonzero().get()).collect();
        found.sort_by_key(|process| pids.contains(&process.parent));
        Ok(found)
    }

    pub fn signal_postgres(&self, signal: Signal) -> Result<()> {
        self.postgres()?.iter().try_for_each(|process| process.signal(signal))
    }

    /// From now on, no standby gets what this primary writes.
    pub fn freeze_wal_senders(&self) -> Result<()> {
        let mut senders = self.postgres()?;
        senders.retain(|process| process.title.contains("walsender"));
        ensure!(!senders.is_empty(), "no standby streams");
        senders.iter().try_for_each(|process| process.signal(Signal::STOP))
    }

    /// Signals whatever still runs in the container, the agent first.
    pub fn signal_all(&self, signal: Signal) -> Result<()> {
        let mut processes = self.processes()?;
        processes.sort_by_key(|process| !process.first);
        processes.iter().try_for_each(|process| process.signal(signal))
    }

    /// The pod's network, which stays the same when its container restarts.
    pub fn network(&self) -> Result<Network> {
        let handle = fs::File::open(self.first()?.proc("ns/net"))?;
        let ours = fs::metadata("/proc/self/ns/net")?.ino();
        ensure!(handle.metadata()?.ino() != ours, "the pod has no network of its own");
        Ok(Network { handle, ip: self.ip })
    }
}

/// A pod's network namespace, where packets can be dropped silently.
pub struct Network {
    handle: fs::File,
    pub ip: IpAddr,
}

impl Network {
    /// Drops all traffic between this pod and the addresses. It still reaches the API server and clients.
    pub async fn block(&self, peers: &[IpAddr]) -> Result<()> {
        let peers = peers.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        self.drop_packets(&format!("ip saddr {{ {peers} }}"), &format!("ip daddr {{ {peers} }}")).await
    }

    /// Drops what this pod's own connections to PostgreSQL elsewhere receive: replication, and nothing else.
    pub async fn block_replication(&self) -> Result<()> {
        self.block_port(5432).await
    }

    /// Drops what this pod's own connections to a port elsewhere send and receive.
    pub async fn block_port(&self, port: u16) -> Result<()> {
        self.drop_packets(&format!("tcp sport {port}"), &format!("tcp dport {port}")).await
    }

    /// Drops the connections that others make to this pod, but for the kubelet's probes. Its own still work.
    pub async fn block_ingress(&self) -> Result<()> {
        self.drop_packets("iifname eth0 tcp dport { 5432, 8009 }", "oifname eth0 tcp sport { 5432, 8009 }")
            .await
    }

    /// Drops everything, as if the pod's node were cut off.
    pub async fn isolate(&self) -> Result<()> {
        self.drop_packets("iifname eth0", "oifname eth0").await
    }

    pub async fn heal(&self) -> Result<()> {
        self.nft("add table inet fault\ndelete table inet fault\n").await
    }

    async fn drop_packets(&self, incoming: &str, outgoing: &str) -> Result<()> {
        self.nft(&format!(
            "table inet fault {{
               chain incoming {{ type filter hook input priority 0; {incoming} drop; }}
               chain outgoing {{ type filter hook output priority 0; {outgoing} drop; }}
             }}\n"
        ))
        .await
    }

    async fn nft(&self, rules: &str) -> Result<()> {
        let namespace = format!("--net=/proc/{}/fd/{}", std::process::id(), self.handle.as_raw_fd());
        run("nsenter", &[&namespace, "nft", "--file", "-"], rules).await?.ok().map(drop)
    }
}
