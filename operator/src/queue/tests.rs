use std::iter;

use super::Priority::{Background, Normal, Urgent};
use super::*;

fn open() -> (Queue<usize>, Instant) {
    let mut queue = Queue::closed();
    queue.open();
    (queue, Instant::now())
}

fn start_all(queue: &mut Queue<usize>, now: Instant) -> Vec<usize> {
    iter::from_fn(|| queue.start(now)).collect()
}

/// Runs object 0 each time that it is due, and returns the seconds of each pause.
fn pauses(queue: &mut Queue<usize>, now: &mut Instant, next: Next, runs: usize) -> Vec<u64> {
    let mut pauses = Vec::new();
    for _ in 0..runs {
        assert_eq!(queue.start(*now), Some(0));
        queue.finish(0, next, *now);
        assert_eq!(queue.start(*now), None);
        let due = queue.next_wakeup(*now).unwrap();
        pauses.push((due - *now).as_secs());
        *now = due;
    }
    pauses
}

#[test]
fn an_edit_starts_at_once_behind_a_thousand_others() {
    let (mut queue, now) = open();
    (0..1000).for_each(|key| queue.wake(key, Background));
    assert_eq!(start_all(&mut queue, now), [0, 1, 2, 3]);
    queue.wake(999, Urgent);
    queue.wake(999, Background);
    assert_eq!(start_all(&mut queue, now), [999]);
    assert_eq!(queue.waiting.len(), 995);
}

#[test]
fn an_object_never_runs_beside_itself_and_no_change_is_lost() {
    let (mut queue, now) = open();
    queue.wake(0, Normal);
    queue.wake(0, Normal);
    assert_eq!(start_all(&mut queue, now), [0]);
    queue.wake(0, Urgent);
    queue.wake(0, Normal);
    assert_eq!(queue.start(now + SLOW_RUN), None);

    queue.finish(0, Next::Never, now);
    assert_eq!(start_all(&mut queue, now), [0]);
    assert!(queue.running[&0].urgent);
    queue.finish(0, Next::Never, now);
    assert!(queue.items.is_empty() && queue.next_wakeup(now).is_none());
}

#[test]
fn endless_changes_do_not_starve_background_work() {
    let (mut queue, now) = open();
    (0..100).for_each(|key| queue.wake(key, Urgent));
    assert_eq!(start_all(&mut queue, now).len(), URGENT_SLOTS);
    (100..200).for_each(|key| queue.wake(key, Normal));
    (200..300).for_each(|key| queue.wake(key, Background));
    let mut background = 0;
    for _ in 0..40 {
        let key = queue.start(now).unwrap();
        background += usize::from(key >= 200);
        queue.finish(key, Next::Never, now);
    }
    assert_eq!(background, 10);
}

#[test]
fn runs_that_hang_make_room_up_to_a_limit() {
    let (mut queue, mut now) = open();
    (0..100).for_each(|key| queue.wake(key, Normal));
    let mut started = vec![start_all(&mut queue, now).len()];
    while let Some(next_wakeup) = queue.next_wakeup(now) {
        now = next_wakeup;
        started.push(start_all(&mut queue, now).len());
    }
    assert_eq!(started, [4, 4, 4, 4, 0]);
    queue.wake(100, Urgent);
    assert_eq!(queue.start(now), Some(100));
}

#[test]
fn only_urgent_work_starts_before_the_queue_opens() {
    let (mut queue, now) = (Queue::closed(), Instant::now());
    queue.wake(0, Normal);
    queue.wake(1, Urgent);
    assert_eq!(start_all(&mut queue, now), [1]);
    queue.open();
    assert_eq!(start_all(&mut queue, now), [0]);
}

#[test]
fn failures_back_off_until_one_run_succeeds() {
    let (mut queue, mut now) = open();
    queue.wake(0, Normal);
    assert_eq!(pauses(&mut queue, &mut now, Next::Retry, 6), [2, 4, 8, 16, 30, 30]);
    assert_eq!(pauses(&mut queue, &mut now, Next::After(Duration::from_secs(1)), 1), [1]);
    assert_eq!(pauses(&mut queue, &mut now, Next::Retry, 1), [2]);
}

#[test]
fn polls_slow_down_until_something_changes_and_appointments_do_not() {
    let (mut queue, mut now) = open();
    let seconds = Duration::from_secs;
    queue.wake(0, Normal);
    let mut seen = pauses(&mut queue, &mut now, Next::Poll(seconds(3)), 400);
    seen.dedup();
    assert_eq!(seen, [3, 6, 12, 24, 30]);
    assert_eq!(pauses(&mut queue, &mut now, Next::After(seconds(3)), 1), [3]);
    assert_eq!(pauses(&mut queue, &mut now, Next::Poll(seconds(600)), 1), [600]);

    now -= seconds(599);
    queue.wake(0, Normal);
    assert_eq!(pauses(&mut queue, &mut now, Next::Poll(seconds(3)), 1), [3]);
    assert_eq!(queue.sleeping.len(), 1);
}
