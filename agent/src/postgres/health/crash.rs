//! Why PostgreSQL ended unasked: from its last words, its exit, and the container's count of OOM kills.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;

/// An error that is older than this did not end the server. A WAL receiver has many that are harmless.
const RECENT: Duration = Duration::from_secs(10);

pub struct Evidence {
    oom_kills: Option<u64>,
    panic: Option<String>,
    /// The postmaster's words for a child that a signal has ended, and the signal.
    killed: Option<(String, i32)>,
    fatal: Option<(String, Instant)>,
}

impl Evidence {
    pub fn from_now() -> Self {
        Self { oom_kills: oom_kills(), panic: None, killed: None, fatal: None }
    }

    /// Takes one of the server's own lines in, with its fatal error if it is one.
    pub fn note(&mut self, line: &str, fatal: Option<&str>) {
        match fatal {
            Some(panic) if panic.starts_with("PANIC") => {
                _ = self.panic.get_or_insert_with(|| panic.to_owned())
            }
            Some(fatal) => self.fatal = Some((fatal.to_owned(), Instant::now())),
            None if self.killed.is_none() => self.killed = killed_child(line),
            None => {}
        }
    }

    /// `signal` is the one that ended the postmaster itself.
    pub fn cause(&self, signal: Option<i32>) -> Option<String> {
        self.explain(signal, oom_kills() > self.oom_kills, Instant::now())
    }

    fn explain(&self, signal: Option<i32>, was_oom_kill: bool, now: Instant) -> Option<String> {
        let postmaster =
            signal.map(|signal| (format!("the postmaster was terminated by signal {signal}"), signal));
        let killed = self.killed.clone().or(postmaster).map(|(words, signal)| match signal {
            _ if signal == Signal::KILL.as_raw() && was_oom_kill => format!(
                "{words}, because the container was out of memory (OOM kill). Raise spec.resources.limits.memory, \
                 or lower work_mem"
            ),
            _ => words,
        });
        let fatal = self.fatal.clone().filter(|(_, at)| now.duration_since(*at) < RECENT);
        self.panic.clone().or(killed).or(fatal.map(|(fatal, _)| fatal))
    }
}

fn killed_child(line: &str) -> Option<(String, i32)> {
    let words = line.strip_prefix("LOG:  ")?;
    let (process, signal) = words.split_once(") was terminated by signal ")?;
    let signal = signal.split(':').next()?.trim().parse().ok()?;
    process.contains(" (PID ").then(|| (words.trim_end().to_owned(), signal))
}

/// Of cgroup v2, or of v1.
fn oom_kills() -> Option<u64> {
    const FILES: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let count = |line: &str| line.strip_prefix("oom_kill ")?.parse().ok();
    FILES.into_iter().find_map(|path| fs::read_to_string(path).ok()?.lines().find_map(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KILLED: &str = "LOG:  server process (PID 99) was terminated by signal 9: Killed";

    #[test]
    fn a_kill_is_named_and_an_old_error_is_not() {
        let (mut evidence, now) = (Evidence::from_now(), Instant::now());
        evidence.note("", Some("FATAL:  terminating walreceiver process"));
        assert_eq!(evidence.explain(None, false, now).unwrap(), "FATAL:  terminating walreceiver process");
        assert_eq!(evidence.explain(None, false, now + 2 * RECENT), None);
        assert_eq!(
            evidence.explain(Some(9), false, now).unwrap(),
            "the postmaster was terminated by signal 9"
        );

        evidence.note(KILLED, None);
        assert_eq!(evidence.explain(None, false, now).unwrap(), KILLED.split_once("  ").unwrap().1);
        assert!(
            evidence
                .explain(None, true, now)
                .unwrap()
                .contains("Killed, because the container was out of memory")
        );

        evidence.note("", Some("PANIC:  could not write"));
        assert_eq!(evidence.explain(None, true, now + 2 * RECENT).unwrap(), "PANIC:  could not write");
    }
}
