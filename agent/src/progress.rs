//! How far long work has come, in words. Each change is a write to the API server, so they get rarer as it goes on.

use std::time::Duration;

use tokio::time::Instant;

pub const SHORTEST_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_INTERVAL: Duration = Duration::from_mins(5);
/// The rate of the first seconds says little.
const ESTIMATE_AFTER: Duration = Duration::from_secs(10);

/// For how long news stands, of work that has run for `elapsed`.
pub fn interval(elapsed: Duration) -> Duration {
    (elapsed / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

pub struct Meter {
    began: Instant,
    next: Instant,
    text: String,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { began: now, next: now, text: String::new() }
    }

    /// Such as `40%, about 2.5 h left`. `total` may be a guess.
    pub fn share(&mut self, done: u64, total: u64, now: Instant) -> &str {
        self.read(now, |elapsed| {
            let percent = (u128::from(done) * 100 / u128::from(total.max(1))).min(99);
            if elapsed < ESTIMATE_AFTER || done == 0 || done >= total {
                return format!("{percent}%");
            }
            let seconds = elapsed.as_secs_f64() * (total - done) as f64 / done as f64;
            format!("{percent}%, about {} left", rounded(seconds as u64))
        })
    }

    /// Calls `describe`, with the time since the start, only if the last words are old enough.
    pub fn read(&mut self, now: Instant, describe: impl FnOnce(Duration) -> String) -> &str {
        if now >= self.next {
            let elapsed = now - self.began;
            (self.text, self.next) = (describe(elapsed), now + interval(elapsed));
        }
        &self.text
    }
}

fn rounded(seconds: u64) -> String {
    match seconds.div_ceil(60).max(1) {
        minutes @ ..=90 => format!("{minutes} min"),
        minutes => format!("{:.1} h", minutes as f64 / 60.0),
    }
}

/// What is done and the total, in kilobytes, from a line such as ` 4096/31500 kB (13%), 0/1 tablespace`.
pub fn kilobytes(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.split_once(" kB (")?.0.trim().split_once('/')?;
    done.parse().ok().zip(total.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_terabytes_are_told_with_an_estimate_in_few_writes() {
        let (began, total, rate) = (Instant::now(), 2_000_000_000_000, 125_000_000);
        let mut meter = Meter::new(began);
        let at = |second| meter.share(second * rate, total, began + Duration::from_secs(second)).to_owned();
        let mut told: Vec<_> = (0..=total / rate + 600).map(at).collect();
        assert_eq!([&told[0], &told[15]], ["0%", "0%, about 4.5 h left"]);
        assert!(told[14_000].ends_with(" min left") && told[16_600] == "99%");
        told.dedup();
        assert!((50..100).contains(&told.len()), "{}", told.len());
    }
}
