//! PostgreSQL's log, as lines of our own, and without passwords' verifiers.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::verifiers;

const ENTRY_BYTES: usize = 64 * 1024;
const SEVERITIES: [&str; 8] = ["DEBUG", "INFO", "NOTICE", "LOG", "WARNING", "ERROR", "FATAL", "PANIC"];
/// What PostgreSQL adds to a message, on lines of their own.
const ADDITIONS: [&str; 7] = ["DETAIL", "HINT", "QUERY", "CONTEXT", "LOCATION", "STATEMENT", "BACKTRACE"];

/// Reads a line and those that continue it, which begin with a tab. It is false at the end of the log.
///
/// PostgreSQL writes them at once, so it never waits for more.
pub async fn read(output: &mut BufReader<impl AsyncRead + Unpin>, entry: &mut Vec<u8>) -> bool {
    loop {
        let room = ENTRY_BYTES.saturating_sub(entry.len()) as u64;
        let read = (&mut *output).take(room).read_until(b'\n', entry).await.unwrap_or(0);
        if read == 0 || !output.buffer().starts_with(b"\t") {
            return !entry.is_empty();
        }
    }
}

/// Remembers the last message's severity, for what is added to it.
#[derive(Default)]
pub struct Forwarder(Option<&'static str>);

impl Forwarder {
    pub fn pass_on(&mut self, entry: &str) {
        let (severity, entry) = (self.severity(entry), verifiers::mask(entry.trim_end()));
        match severity {
            Some("ERROR" | "FATAL" | "PANIC") => tracing::error!(target: "postgres", severity, "{entry}"),
            Some("WARNING") => tracing::warn!(target: "postgres", severity, "{entry}"),
            // DEBUG too, since it is there only because `log_min_messages` asks for it.
            _ => tracing::info!(target: "postgres", severity, "{entry}"),
        }
    }

    /// Users choose `log_line_prefix`, so this goes by the first word that is followed by a colon and two spaces.
    fn severity(&mut self, entry: &str) -> Option<&'static str> {
        let before = entry.split_once(":  ").map_or("", |(before, _)| before);
        if !entry.starts_with('\t') && !ADDITIONS.iter().any(|word| before.ends_with(word)) {
            self.0 = SEVERITIES.into_iter().find(|word| before.ends_with(word));
        }
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_its_own_severity_or_that_of_the_message_that_it_adds_to() {
        let mut forwarder = Forwarder::default();
        for (entry, severity) in [
            ("[7] LOG:  statement: select 'PANIC:  no'", Some("LOG")),
            ("2026-01-02 03:04:05 UTC app@app ERROR:  division by zero", Some("ERROR")),
            ("[7] app@app STATEMENT:  select 'LOG:  no',", Some("ERROR")),
            ("\t1 / 0", Some("ERROR")),
            ("WARNING:  there is no transaction in progress", Some("WARNING")),
            ("a library's own words", None),
        ] {
            assert_eq!(forwarder.severity(entry), severity, "{entry}");
        }
    }

    #[tokio::test]
    async fn a_message_of_several_lines_is_one_entry_and_a_long_one_is_cut() {
        let log = format!("LOG:  one\n\ttwo\n\tthree\nLOG:  four\n{}", "x".repeat(ENTRY_BYTES + 1));
        let (mut output, mut entry, mut entries) = (BufReader::new(log.as_bytes()), Vec::new(), Vec::new());
        while read(&mut output, &mut entry).await {
            entries.push(String::from_utf8(std::mem::take(&mut entry)).unwrap());
        }
        assert_eq!(entries, ["LOG:  one\n\ttwo\n\tthree\n", "LOG:  four\n", &"x".repeat(ENTRY_BYTES), "x"]);
    }
}
