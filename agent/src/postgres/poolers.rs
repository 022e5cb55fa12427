//! What an instance does for the poolers: it admits them, tells them who may log in, and holds them before it stops.
//!
//! No promise of the failover protocol depends on anything here.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use pgkeel_common::names::ROLE_PRIMARY;
use pgkeel_protocol::{Ordinal, Term};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Postgres, session::Session};
use crate::{
    channel::send_if_changed,
    kube::pod::PodReport,
    pooler_link::{INTERVAL, Logins, PoolerMessage},
};

/// How long a planned stop waits for open transactions. Every other client of a pooler waits meanwhile.
const DRAIN: Duration = Duration::from_secs(3);
const LOGINS_INTERVAL: Duration = Duration::from_secs(1);
/// Ages are counted in ticks of [`INTERVAL`], so that an agent which was frozen blames no pooler.
const AWAITED_TICKS: u32 = 4;
const LOST_TICKS: u32 = 12;
const FORGOTTEN_TICKS: u32 = 40;

const LOGIN_ROLES: &str = "from pg_authid where rolcanlogin and rolpassword is not null \
    and coalesce(rolvaliduntil > now(), true)";
const ACCESS: &str = "select concat(oid, datallowconn, datacl) from pg_database where datacl is not null or not datallowconn \
    union all select concat(setdatabase, '/', setrole, setconfig) from pg_db_role_setting";

#[derive(Default)]
pub struct Poolers {
    heard: watch::Sender<BTreeMap<Ordinal, Heard>>,
    /// Of those that were heard lately.
    pub addresses: watch::Sender<BTreeMap<Ordinal, IpAddr>>,
    pub hold: watch::Sender<Option<u64>>,
    pub offer: watch::Sender<Option<Offer>>,
}

#[derive(Default)]
struct Heard {
    message: PoolerMessage,
    silent_ticks: u32,
    unhealthy_ticks: u32,
}

/// PostgreSQL serves as the primary, and has loaded rules for these poolers.
#[derive(Clone, PartialEq)]
pub struct Offer {
    pub term: Term,
    pub admitted: BTreeMap<Ordinal, IpAddr>,
    pub logins: Arc<Logins>,
}

/// The poolers hold their clients until it is dropped, or their lease ends.
pub struct Hold<'a>(&'a Poolers);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.hold.send_replace(None);
    }
}

impl Poolers {
    pub fn receive(&self, address: IpAddr, message: PoolerMessage) {
        self.heard.send_modify(|all| {
            let heard = all.entry(message.ordinal).or_default();
            let unhealthy_ticks = if message.healthy { 0 } else { heard.unhealthy_ticks };
            *heard = Heard { message, silent_ticks: 0, unhealthy_ticks };
        });
        self.addresses.send_if_modified(|all| all.insert(message.ordinal, address) != Some(address));
    }

    pub fn disconnected(&self, ordinal: Ordinal) {
        self.heard
            .send_modify(|all| all.get_mut(&ordinal).into_iter().for_each(|it| it.message.healthy = false));
    }

    pub fn tick(&self) {
        self.heard.send_modify(|all| {
            for heard in all.values_mut() {
                heard.silent_ticks += 1;
                heard.unhealthy_ticks = heard.unhealthy_ticks.saturating_add(1);
            }
            all.retain(|_, heard| heard.silent_ticks < FORGOTTEN_TICKS);
        });
        let mut addresses = self.addresses.borrow().clone();
        addresses.retain(|ordinal, _| self.heard.borrow().contains_key(ordinal));
        send_if_changed(&self.addresses, addresses);
    }

    /// Whether it should leave its Service. One that was never heard first gets time to find this instance.
    pub fn is_lost(&self, ordinal: Ordinal, ticks_since_start: u32) -> bool {
        let heard = self.heard.borrow();
        heard
            .get(&ordinal)
            .map_or(ticks_since_start >= FORGOTTEN_TICKS, |it| it.unhealthy_ticks >= LOST_TICKS)
    }

    /// Asks every pooler to hold its clients, and waits briefly until their open transactions have ended.
    pub async fn hold(&self) -> Hold<'_> {
        let number = pgkeel_platform::random::bytes().map_or(0, u64::from_ne_bytes);
        self.hold.send_replace(Some(number));
        let (hold, began, mut heard) = (Hold(self), Instant::now(), self.heard.subscribe());
        let is_awaited = |it: &Heard| {
            it.message.healthy && it.silent_ticks < AWAITED_TICKS && it.message.drained != Some(number)
        };
        let drained = timeout(DRAIN, heard.wait_for(|all| !all.values().any(is_awaited))).await.is_ok();
        if !self.heard.borrow().is_empty() {
            tracing::info!(
                drained,
                millis = began.elapsed().as_millis() as u64,
                "the poolers hold their clients"
            );
        }
        hold
    }
}

/// Keeps the offer up to date.
pub async fn offer(postgres: Arc<Postgres>, mut reports: watch::Receiver<PodReport>) {
    let poolers = &postgres.topology.poolers;
    let (mut postmaster, mut checks) = (postgres.postmaster.subscribe(), postgres.checks.subscribe());
    let (mut addresses, mut offered) = (poolers.addresses.subscribe(), None);
    loop {
        let term = {
            let PodReport { report, role } = &*reports.borrow_and_update();
            (*role == Some(ROLE_PRIMARY)).then_some(report.term)
        };
        let admits = checks.borrow_and_update().admit_clients();
        let serving = term.zip(postmaster.borrow_and_update().serving()).filter(|_| admits);
        if std::mem::replace(&mut offered, serving) != serving {
            poolers.offer.send_replace(None);
        }
        let admitted = addresses.borrow_and_update().clone();
        let keep = async {
            let Some((term, _)) = serving.filter(|_| !admitted.is_empty()) else {
                return std::future::pending().await;
            };
            loop {
                if let Err(error) = keep_offering(&postgres, term, &admitted).await {
                    tracing::debug!(error = format!("{error:#}"), "cannot read the logins for the poolers");
                }
                sleep(INTERVAL).await;
            }
        };
        tokio::select! {
            () = keep => {}
            Ok(()) = reports.changed() => {}
            Ok(()) = postmaster.changed() => {}
            Ok(()) = checks.changed() => {}
            Ok(()) = addresses.changed() => {}
        }
    }
}

async fn keep_offering(
    postgres: &Postgres,
    term: Term,
    admitted: &BTreeMap<Ordinal, IpAddr>,
) -> anyhow::Result<()> {
    postgres.loaded().await?;
    let mut seen = None;
    loop {
        if let Some(logins) = read_logins(&postgres.session().await?, &mut seen).await? {
            let offer = Offer { term, admitted: admitted.clone(), logins: Arc::new(logins) };
            send_if_changed(&postgres.topology.poolers.offer, Some(offer));
        }
        sleep(LOGINS_INTERVAL).await;
    }
}

/// `None` if they are as they were last `seen`.
async fn read_logins(session: &Session, seen: &mut Option<[String; 2]>) -> anyhow::Result<Option<Logins>> {
    let digest = |rows: &str| {
        format!(
            "(select sha256(textsend(coalesce(string_agg(it, ',' order by it), ''))) from ({rows}) as listed (it))"
        )
    };
    let roles = digest(&format!("select concat(rolname, '/', rolpassword) {LOGIN_ROLES}"));
    let row = session.row(&format!("select {roles}, {}", digest(ACCESS))).await?;
    let digests = [0, 1].map(|column| row.get::<String>(column).unwrap_or_default());
    if seen.as_ref() == Some(&digests) {
        return Ok(None);
    }
    let rows = session.rows(&format!("select rolname, rolpassword {LOGIN_ROLES}")).await?;
    let verifiers = rows.iter().filter_map(|row| row.get(0).zip(row.get(1))).collect();
    let [_, access] = seen.insert(digests).clone();
    Ok(Some(Logins { verifiers, access }))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;
    use crate::postgres::session::testing::TestServer;

    fn say(poolers: &Poolers, ordinal: u16, healthy: bool, drained: Option<u64>) {
        poolers.receive([10, 0, 0, 1].into(), PoolerMessage { ordinal: Ordinal(ordinal), healthy, drained });
    }

    #[tokio::test]
    async fn a_stop_waits_only_for_poolers_that_answer_and_only_for_its_own_hold() {
        let poolers = Poolers::default();
        say(&poolers, 0, true, None);
        (0..AWAITED_TICKS).for_each(|_| poolers.tick());
        say(&poolers, 1, false, None);
        say(&poolers, 2, true, None);
        let mut hold = pin!(poolers.hold());
        assert!(hold.as_mut().now_or_never().is_none());
        let number = poolers.hold.borrow().unwrap();
        say(&poolers, 2, true, Some(number.wrapping_add(1)));
        assert!(hold.as_mut().now_or_never().is_none());
        say(&poolers, 2, true, Some(number));
        drop(hold.now_or_never().unwrap());
        assert_eq!(*poolers.hold.borrow(), None);
    }

    #[test]
    fn a_pooler_that_is_silent_or_unhealthy_is_lost_and_only_a_silent_one_forgotten() {
        let poolers = Poolers::default();
        say(&poolers, 0, true, None);
        for tick in 1..=FORGOTTEN_TICKS {
            say(&poolers, 1, false, None);
            say(&poolers, 2, true, None);
            poolers.tick();
            let lost = [0, 1, 2, 3].map(|ordinal| poolers.is_lost(Ordinal(ordinal), tick));
            assert_eq!(
                lost,
                [tick >= LOST_TICKS, tick >= LOST_TICKS, false, tick >= FORGOTTEN_TICKS],
                "{tick}"
            );
        }
        assert_eq!(Vec::from_iter(poolers.addresses.borrow().keys().map(|it| it.0)), [1, 2]);
    }

    #[tokio::test]
    async fn logins_are_read_again_only_after_a_change_and_hold_only_roles_that_can_log_in() {
        for major in [14, 18] {
            let server = TestServer::new(major, "");
            let (session, mut seen) = (server.session().await, None);
            let mut after = async |sql: &str| {
                session.run(sql).await.unwrap();
                read_logins(&session, &mut seen).await.unwrap()
            };
            let roles = "create role \"a \"\"b\" login password 'x'; create role locked password 'x'; \
                create role bare login; create role expired login password 'x' valid until '2000-01-01'";
            let first = after(roles).await.unwrap();
            assert_eq!(Vec::from_iter(first.verifiers.keys()), ["a \"b"]);
            assert_eq!(after("create database unrelated").await, None);
            let second = after("alter role bare set work_mem = '1MB'").await.unwrap();
            assert!(second.verifiers == first.verifiers && second.access != first.access);
            let third = after("revoke connect on database unrelated from public").await.unwrap();
            assert_ne!(third.access, second.access);
            let fourth = after("alter role \"a \"\"b\" password 'y'").await.unwrap();
            assert!(fourth.verifiers != third.verifiers && fourth.access == third.access);
        }
    }
}
