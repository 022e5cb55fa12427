//! Takes one sample at a time, however many scrapes ask, and never lets one of them wait for long.

use std::{sync::Arc, time::Duration};

use pgkeel_platform::metrics::Page;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

const CACHE_TTL: Duration = Duration::from_secs(1);
/// Well within a scrape's usual ten seconds, so that a hung PostgreSQL is told from a hung agent.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than any sensible interval between scrapes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);

pub trait Collector: Default + Send + 'static {
    fn sample(&mut self) -> impl Future<Output = anyhow::Result<Page>> + Send;
}

/// When the last attempt ended, and what it found.
type LastSample = Option<(Instant, Option<Page>)>;

fn is_fresh(last: &LastSample) -> bool {
    last.as_ref().is_some_and(|(at, _)| at.elapsed() < CACHE_TTL)
}

#[derive(Clone)]
pub struct Sampler {
    wanted: Arc<Notify>,
    last: watch::Receiver<LastSample>,
}

impl Sampler {
    /// A sample that hangs is waited for and not replaced, or each scrape would take one more connection.
    pub fn start<S: Collector>(mut source: S) -> Self {
        let (wanted, (sender, last)) = (Arc::new(Notify::new()), watch::channel(None));
        let sampler = Self { wanted: wanted.clone(), last };
        tokio::spawn(async move {
            loop {
                if timeout(IDLE_TIMEOUT, wanted.notified()).await.is_err() {
                    source = S::default();
                    wanted.notified().await;
                }
                if is_fresh(&sender.borrow()) {
                    continue;
                }
                let sample = source.sample().await;
                if let Err(error) = &sample {
                    tracing::debug!(error = format!("{error:#}"), "cannot ask PostgreSQL for metrics");
                }
                sender.send_replace(Some((Instant::now(), sample.ok())));
            }
        });
        sampler
    }

    /// `None` if PostgreSQL did not answer in time.
    pub async fn sample(mut self) -> Option<Page> {
        if !is_fresh(&self.last.borrow()) {
            self.wanted.notify_one();
        }
        let last = timeout(SAMPLE_TIMEOUT, self.last.wait_for(is_fresh)).await.ok()?.ok()?;
        last.as_ref()?.1.clone()
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_platform::metrics::Metric;

    use super::*;

    /// Answers the first time, and hangs ever after.
    #[derive(Default)]
    struct Once(bool);

    impl Collector for Once {
        async fn sample(&mut self) -> anyhow::Result<Page> {
            if std::mem::replace(&mut self.0, true) {
                std::future::pending::<()>().await;
            }
            let mut page = Page::default();
            page.add(Metric("answered", "It has."), &[], 1);
            Ok(page)
        }
    }

    #[tokio::test]
    async fn scrapes_at_the_same_time_share_one_sample() {
        let sampler = Sampler::start(Once(false));
        for sample in futures::future::join_all((0..10).map(|_| sampler.clone().sample())).await {
            assert!(sample.unwrap().render(None).contains("answered 1.0"));
        }
    }

    #[tokio::test]
    async fn a_scrape_ends_without_a_sample_that_hangs() {
        assert!(Sampler::start(Once(true)).sample().await.is_none());
    }
}
