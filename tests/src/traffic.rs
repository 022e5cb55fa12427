//! Clients that commit numbered rows, and note each error and how long each commit kept them waiting.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{
    sql::{Endpoint, Session},
    wait::eventually,
};

/// It has no key, so a statement that is sent twice shows.
const CREATE_TABLE: &str = "create table if not exists traffic (client int, number bigint)";
/// Longer than any hold, such as for a major upgrade on a busy machine.
const HELD_AT_MOST: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Connections {
    /// Each client keeps its connection until an error.
    Lasting,
    /// One for each commit.
    New,
}

struct Commit {
    client: u32,
    number: u64,
    /// When the client began to try, with the attempts that failed.
    began: Instant,
    acknowledged: Instant,
}

#[derive(Default)]
struct Book {
    commits: Vec<Commit>,
    errors: Vec<(Instant, String)>,
}

pub struct Traffic {
    book: Arc<watch::Sender<Book>>,
    clients: Vec<u32>,
    tasks: Vec<JoinHandle<()>>,
}

impl Traffic {
    /// Starts so many clients of each kind, and waits for a commit of each.
    pub async fn start(endpoint: &Endpoint, clients: &[(Connections, u32)]) -> Result<Self> {
        static CLIENTS: AtomicU32 = AtomicU32::new(0);
        eventually("the traffic's table exists", async || endpoint.query(CREATE_TABLE).await).await?;
        let mut traffic = Self { book: Arc::default(), clients: Vec::new(), tasks: Vec::new() };
        for &(connections, count) in clients {
            for index in 0..count {
                let client = std::process::id() % 100_000 * 10_000 + CLIENTS.fetch_add(1, Ordering::Relaxed);
                // Some are busy at any moment, and some wake up in the middle of a hold or just after it.
                let least = if connections == Connections::New { 100 } else { 20 };
                let pause = Duration::from_millis(least + u64::from(index * index * 17));
                traffic.clients.push(client);
                traffic.tasks.push(tokio::spawn(write(
                    endpoint.clone(),
                    connections,
                    client,
                    pause,
                    traffic.book.clone(),
                )));
            }
        }
        traffic.advances().await?;
        Ok(traffic)
    }

    /// Waits until every client has had a commit that it began from now on.
    pub async fn advances(&self) -> Result<()> {
        let now = Instant::now();
        eventually("every client commits", async || {
            let book = self.book.borrow();
            let recent = || book.commits.iter().rev().take_while(|commit| commit.acknowledged > now);
            let commits =
                |client: &u32| recent().any(|commit| commit.client == *client && commit.began > now);
            ensure!(self.clients.iter().all(commits), "the last error: {:?}", book.errors.last());
            Ok(())
        })
        .await
    }

    pub fn errors_since(&self, moment: Instant) -> Vec<String> {
        self.book
            .borrow()
            .errors
            .iter()
            .filter(|(at, _)| *at > moment)
            .map(|(_, error)| error.clone())
            .collect()
    }

    /// The longest that one client took to get a commit through, of those that ended after `moment`.
    pub fn longest_wait_since(&self, moment: Instant) -> Duration {
        let book = self.book.borrow();
        let recent = book.commits.iter().rev().take_while(|commit| commit.acknowledged > moment);
        recent.map(|commit| commit.acknowledged - commit.began).max().unwrap_or_default()
    }

    /// Waits until every client commits, and fails if any has ever had an error.
    pub async fn has_no_errors(&self) -> Result<()> {
        self.advances().await?;
        let book = self.book.borrow();
        ensure!(book.errors.is_empty(), "{} errors, from {:?} on", book.errors.len(), book.errors.first());
        Ok(())
    }

    pub fn stop(&self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }

    /// Fails if an acknowledged commit is missing at `endpoint`, or any is there twice. Returns how many were acknowledged.
    pub async fn verify_at(&self, endpoint: &Endpoint) -> Result<usize> {
        let acknowledged: Vec<_> =
            self.book.borrow().commits.iter().map(|it| (it.client, it.number)).collect();
        let select = "select client || '/' || number, count(*) from traffic group by client, number";
        let rows =
            eventually("the traffic's rows can be read", async || endpoint.query(select).await).await?;
        let counts: HashMap<_, _> = rows.iter().map(|row| (row[0].as_str(), row[1].as_str())).collect();
        let repeated: Vec<_> = counts.iter().filter(|(_, count)| **count != "1").collect();
        ensure!(repeated.is_empty(), "these commits were made more than once: {repeated:?}");
        let is_lost =
            |(client, number): &&(u32, u64)| !counts.contains_key(format!("{client}/{number}").as_str());
        let lost: Vec<_> = acknowledged.iter().filter(is_lost).collect();
        ensure!(lost.is_empty(), "these acknowledged commits are lost: {lost:?}");
        Ok(acknowledged.len())
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn write(
    endpoint: Endpoint,
    connections: Connections,
    client: u32,
    pause: Duration,
    book: Arc<watch::Sender<Book>>,
) {
    let (mut kept, mut began) = (None::<Session>, Instant::now());
    // A number is never sent twice: a commit that failed may have happened all the same.
    for number in 1.. {
        let attempt = async {
            let session = match kept.take() {
                Some(session) => session,
                None => endpoint.connect_within(HELD_AT_MOST).await?,
            };
            session.commit(&format!("insert into traffic values ({client}, {number})")).await?;
            anyhow::Ok(session)
        };
        match timeout(HELD_AT_MOST, attempt).await.context("the commit did not return").flatten() {
            Ok(session) => {
                kept = (connections == Connections::Lasting).then_some(session);
                book.send_modify(|book| {
                    book.commits.push(Commit { client, number, began, acknowledged: Instant::now() })
                });
                sleep(pause).await;
                began = Instant::now();
            }
            Err(error) => {
                book.send_modify(|book| book.errors.push((Instant::now(), format!("{error:#}"))));
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
