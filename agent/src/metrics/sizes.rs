//! The databases' sizes. PostgreSQL looks at every file for them, so the longer that takes, the less often we ask.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use parking_lot::Mutex;
use pgkeel_platform::metrics::{Metric, Page};
use tokio::time::Instant;

use super::{
    background::Background,
    queries::{WITH, has_spare_connections},
};
use crate::postgres::session::{Endpoint, MAINTENANCE_DATABASE, Session, explain};

const SIZE: Metric = Metric("pgkeel_database_size_bytes", "The size of a database's files.");

#[derive(Default)]
pub struct Sizes {
    background: Background,
    last: Arc<Mutex<Vec<(String, f64)>>>,
}

impl Sizes {
    pub async fn refresh(&mut self, endpoint: &Endpoint, session: &Session, deadline: Instant) {
        let (endpoint, session, last) = (endpoint.clone(), session.clone(), self.last.clone());
        let work = async move {
            match measure(&endpoint, session).await {
                Ok(sizes) => *last.lock() = sizes,
                Err(error) => tracing::debug!(error = format!("{error:#}"), "cannot measure the databases"),
            }
        };
        self.background.refresh(deadline, rest, work).await;
    }

    pub fn add_to(&self, page: &mut Page) {
        for (database, size) in self.last.lock().iter() {
            page.add(SIZE, &[("database", database)], *size);
        }
    }
}

/// Keeps the cost to a hundredth of one process's time.
fn rest(took: Duration) -> Duration {
    (took * 100).clamp(Duration::from_secs(5), Duration::from_secs(3600))
}

/// In a session of its own, so that no scrape queues behind it.
async fn measure(endpoint: &Endpoint, shared: Session) -> anyhow::Result<Vec<(String, f64)>> {
    ensure!(has_spare_connections(&shared, MAINTENANCE_DATABASE).await?, "clients need the last connections");
    drop(shared);
    let session = endpoint.open_setting("statement_timeout", "5min").await.map_err(explain)?;
    let ask = format!("{WITH} select name, sum(pg_database_size(datid)) from databases group by name");
    Ok(session.rows(&ask).await?.iter().filter_map(|row| row.get(0).zip(row.get(1))).collect())
}
