//! One lock for each cluster. It is held from reading the cluster's PgBackups to writing a journal, so that two backups
//! cannot start at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

type Locks = BTreeMap<(String, String), Weak<Mutex<()>>>;

static LOCKS: parking_lot::Mutex<Locks> = parking_lot::Mutex::new(BTreeMap::new());

pub async fn cluster(namespace: &str, name: &str) -> OwnedMutexGuard<()> {
    shared(namespace, name).lock_owned().await
}

fn shared(namespace: &str, name: &str) -> Arc<Mutex<()>> {
    let mut locks = LOCKS.lock();
    locks.retain(|_, lock| lock.strong_count() > 0);
    let entry = locks.entry((namespace.to_owned(), name.to_owned())).or_default();
    let lock = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&lock);
    lock
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_backups_of_the_same_cluster_wait_for_each_other() {
        let take =
            |number: u32| cluster(&format!("n{}", number % 2), &format!("c{}", number / 2)).now_or_never();
        let held: Vec<_> = (0..200).map(take).collect();
        assert!(held.iter().all(Option::is_some) && take(7).is_none());
        drop(held);
        assert!(take(7).is_some());
    }
}
