//! An immediate checkpoint that leaves the disk time for commits.
//!
//! PostgreSQL queues all its dirty buffers for the disk at once, and each flush of WAL then waits behind them. It has
//! no setting between that and a checkpoint of minutes. So the checkpointer is paused while a flush of ours is late.

use std::{convert::Infallible, fs, path::Path, time::Duration};

use anyhow::Context;
use pgkeel_common::agent::pod::DATA_DIR;
use pgkeel_protocol::Lsn;
use rustix::process::{Pid, Signal};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    health::disk_health::{PROBE_FILE, probe},
    session::Session,
};
use crate::{process, volume};

/// Between two flushes, and until one is late. In twice this the checkpointer writes some tens of megabytes.
const INTERVAL: Duration = Duration::from_millis(10);
/// It may hold a lock that sessions need.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Returns the LSN of the checkpoint. On a standby it is a restartpoint.
pub async fn take() -> anyhow::Result<Lsn> {
    let session = Session::open().await?;
    let pid = session.value("select pid from pg_stat_activity where backend_type = 'checkpointer'").await?;
    let checkpointer = Pid::from_raw(pid).context("the checkpointer has no process id")?;
    let flush = async || {
        let path = Path::new(DATA_DIR).join(volume::OWN).join(PROBE_FILE);
        let _reported_as_disk_health = spawn_blocking(move || probe(&path)).await;
    };
    tokio::select! {
        done = session.run("checkpoint") => done?,
        never = pace(checkpointer, flush) => match never {},
    }
    session.value("select checkpoint_lsn from pg_control_checkpoint()").await
}

async fn pace<F: Future>(writer: Pid, flush: impl Fn() -> F) -> Infallible {
    loop {
        sleep(INTERVAL).await;
        let mut flush = std::pin::pin!(flush());
        while timeout(INTERVAL, &mut flush).await.is_err() {
            let _paused = Paused::new(writer);
            if timeout(LONGEST_PAUSE, &mut flush).await.is_ok() {
                break;
            }
        }
    }
}

/// The process goes on when this is dropped.
struct Paused(Pid);

impl Paused {
    /// `None` if it is stopped already, as by another checkpoint of ours. Whoever did that lets it go on.
    fn new(pid: Pid) -> Option<Self> {
        (!is_stopped(pid)).then(|| {
            process::send(pid, Signal::STOP);
            Self(pid)
        })
    }
}

fn is_stopped(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).is_ok_and(|stat| stat.contains(") T "))
}

impl Drop for Paused {
    fn drop(&mut self) {
        process::send(self.0, Signal::CONT);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn the_writer_is_paused_while_a_flush_is_late_and_goes_on_when_the_checkpoint_is_given_up() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (pid, flushes) = (Pid::from_child(&child), Semaphore::new(0));
        let until_stopped = async |wanted: bool| {
            while is_stopped(pid) != wanted {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let steps = async {
            until_stopped(true).await;
            flushes.add_permits(1);
            until_stopped(false).await;
            until_stopped(true).await;
        };
        tokio::select! {
            () = steps => {}
            never = pace(pid, async || flushes.acquire().await.unwrap().forget()) => match never {},
        }
        until_stopped(false).await;

        process::send(pid, Signal::STOP);
        until_stopped(true).await;
        drop(Paused::new(pid));
        assert!(is_stopped(pid));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}
