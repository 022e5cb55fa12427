//! Measurements that may take longer than a scrape can wait. Scrapes start them, and serve their last results.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};

/// Runs one measurement at a time. Dropping it ends that.
#[derive(Default)]
pub struct Background {
    task: JoinSet<Instant>,
    due: Option<Instant>,
}

impl Background {
    /// Starts `work` if it is due, and then waits for it until `deadline`. `rest` is given the time that it took,
    /// and says how long after its end it is due again.
    pub async fn refresh(
        &mut self,
        deadline: Instant,
        rest: fn(Duration) -> Duration,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        if let Some(ended) = self.task.try_join_next() {
            self.due = ended.ok();
        }
        let started = Instant::now();
        if !self.task.is_empty() || self.due.is_some_and(|due| started < due) {
            return;
        }
        self.task.spawn(async move {
            work.await;
            Instant::now() + rest(started.elapsed())
        });
        if let Ok(Some(ended)) = timeout_at(deadline, self.task.join_next()).await {
            self.due = ended.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    #[tokio::test]
    async fn work_is_not_awaited_past_the_deadline_nor_started_while_it_runs_or_rests() {
        let (mut background, (starts, started)) = (Background::default(), mpsc::unbounded_channel());
        let (end, ended) = oneshot::channel::<()>();
        let mut ended = Some(ended);
        let mut refresh = async || {
            let (starts, ended) = (starts.clone(), ended.take());
            let work = async move {
                starts.send(()).unwrap();
                ended.unwrap().await.unwrap();
            };
            let deadline = Instant::now() + Duration::from_millis(10);
            background.refresh(deadline, |_| Duration::from_secs(3600), work).await;
            tokio::task::yield_now().await;
        };
        refresh().await;
        refresh().await;
        end.send(()).unwrap();
        refresh().await;
        refresh().await;
        assert_eq!(started.len(), 1);
        assert!(background.task.is_empty());
    }
}
