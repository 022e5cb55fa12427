//! Takes one sample of the instance's own PostgreSQL.

use std::time::Duration;

use pgkeel_common::api::CustomQuery;
use pgkeel_platform::metrics::Page;
use tokio::time::Instant;

use super::{custom::CustomQueries, queries, sampler::Collector, sizes::Sizes};
use crate::postgres::session::{Endpoint, Session, explain};

/// What takes longer is served by the next scrape.
const BACKGROUND_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LocalCollector {
    /// Its own, so that no step of a failover queues behind a scrape. It stays open between scrapes, so that clients
    /// cannot crowd it out.
    session: Option<Session>,
    sizes: Sizes,
    custom: CustomQueries,
}

impl Collector for LocalCollector {
    async fn sample(&mut self) -> anyhow::Result<Page> {
        self.sample_of(&Endpoint::local(), super::custom_queries()).await
    }
}

impl LocalCollector {
    pub async fn sample_of(&mut self, endpoint: &Endpoint, wanted: Vec<CustomQuery>) -> anyhow::Result<Page> {
        let deadline = Instant::now() + BACKGROUND_WAIT;
        let session = match self.session.take().filter(|session| !session.is_closed()) {
            Some(session) => session,
            None => endpoint.open_setting("statement_timeout", "2s").await.map_err(explain)?,
        };
        let session = self.session.insert(session);
        let mut page = queries::sample(session, endpoint.major).await?;
        self.sizes.refresh(endpoint, session, deadline).await;
        self.sizes.add_to(&mut page);
        self.custom.refresh(endpoint, session, &wanted, deadline).await;
        self.custom.add_to(&mut page, &wanted);
        Ok(page)
    }
}
