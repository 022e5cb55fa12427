//! Runs bulk work on a thread of its own, so that neither its CPU time nor its disk holds up a heartbeat.

use std::thread;

use anyhow::{Context, bail};
use tokio::{runtime, sync::oneshot};
use tracing::Instrument;

/// It counts only inside the container.
const NICENESS: i32 = 19;

/// `work` may block. Dropping this future drops it at its next wait. `held` is dropped once it and its blocking tasks
/// have ended, so a lock in it keeps the next attempt out until then.
pub async fn run<T: Send + 'static>(
    name: &str,
    held: impl Send + 'static,
    work: impl AsyncFnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let ((mut report, outcome), span) = (oneshot::channel(), tracing::Span::current());
    let run = move || {
        // On Linux this is for the calling thread, and for those that it starts.
        if let Err(error) = rustix::process::setpriority_process(None, NICENESS) {
            tracing::warn!(%error, "cannot lower a thread's priority");
        }
        let while_wanted = async {
            tokio::select! {
                biased;
                () = report.closed() => bail!("it was abandoned"),
                done = work().instrument(span) => done,
            }
        };
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let done = runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(while_wanted));
        drop(held);
        let _abandoned = report.send(done);
    };
    thread::Builder::new().name(name.to_owned()).spawn(run).context("cannot start a thread")?;
    outcome.await?
}
