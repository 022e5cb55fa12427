//! Watch channels: waking their receivers only for a change, and waiting for one.

use tokio::sync::watch;

pub fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|held| {
        let changed = *held != value;
        *held = value;
        changed
    });
}

pub fn modify_if_changed<T: Clone + PartialEq>(sender: &watch::Sender<T>, change: impl FnOnce(&mut T)) {
    sender.send_if_modified(|value| {
        let before = value.clone();
        change(value);
        *value != before
    });
}

/// Waits for a value in which `find` finds something.
pub async fn until<V, T>(mut values: watch::Receiver<V>, find: impl Fn(&V) -> Option<T>) -> T {
    loop {
        let found = find(&values.borrow_and_update());
        if let Some(found) = found {
            return found;
        } else if values.changed().await.is_err() {
            // The agent is on its way out.
            return std::future::pending().await;
        }
    }
}
