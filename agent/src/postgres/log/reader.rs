//! Splits the log of a server that has our [`header`] into entries.

use std::{collections::VecDeque, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::timeout,
};

use super::{
    Entry, Forwarder, SEVERITIES,
    header::{self, END, Origin},
    label,
};

/// It is also a pipe's size, so one read takes all that was written. PostgreSQL writes each message at once.
pub const ENTRY_BYTES: usize = 64 * 1024;
/// For the rest of a message that did not fit the pipe.
const ADDITION_WAIT: Duration = Duration::from_millis(20);

/// An entry, and its own severity or kind of addition.
type Labelled = (Entry, Option<&'static str>);

pub struct Reader<R> {
    output: BufReader<R>,
    ahead: VecDeque<Entry>,
    severities: Forwarder,
    /// Until PostgreSQL has read its configuration, its lines have no header.
    has_begun: bool,
    /// What comes next begins in the middle of someone's text.
    was_cut: bool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(output: R) -> Self {
        let (output, severities) = (BufReader::with_capacity(ENTRY_BYTES, output), Forwarder::default());
        Self { output, ahead: VecDeque::new(), severities, has_begun: false, was_cut: false }
    }

    /// `None` at the end of the log.
    pub async fn next(&mut self) -> Option<Entry> {
        let mut entry = match self.ahead.pop_front() {
            Some(entry) => entry,
            None => self.read().await?.0,
        };
        if entry.duration_ms.is_some() && self.may_be_raised().await {
            entry.duration_ms = None;
        }
        Some(entry)
    }

    /// Anyone can `RAISE LOG` the words of a duration. A `CONTEXT` or a `STATEMENT` follows that, and no real one.
    async fn may_be_raised(&mut self) -> bool {
        while matches!(timeout(ADDITION_WAIT, self.output.fill_buf()).await, Ok(Ok([_, ..]))) {
            let Some((entry, word)) = self.read().await else { break };
            self.ahead.push_back(entry);
            if !matches!(word, Some("DETAIL" | "LOCATION")) {
                return !word.is_some_and(|word| SEVERITIES.contains(&word));
            }
        }
        self.was_cut
    }

    async fn read(&mut self) -> Option<Labelled> {
        let continues = self.was_cut;
        let first = self.lines().await?;
        if continues || first != END {
            let severity = if continues { self.severities.0 } else { self.severities.severity(&first) };
            let of_server = first_line(&first).filter(|_| !self.has_begun && !continues);
            return Some((Entry { message: first, severity, of_server, ..Entry::default() }, None));
        }
        self.has_begun = true;
        if let Some(entry) = self.ambiguous().await {
            return Some((entry, None));
        }
        let (origin, database) = (self.part().await, self.part().await);
        let Origin { sqlstate, is_session, role, .. } = Origin::parse(&origin);
        let prefix = if is_session { self.part().await } else { String::new() };
        let text = self.lines().await.unwrap_or_default();
        let word = label(&text).map(|(word, _)| word);
        let entry = Entry {
            severity: self.severities.severity(&text),
            role: header::name(role),
            database: header::name(&database),
            sqlstate: Some(sqlstate.to_owned()),
            duration_ms: duration(&text).filter(|_| is_session && sqlstate == "00000"),
            of_server: first_line(&text).filter(|_| !is_session || word == Some("PANIC")),
            message: prefix + &text,
        };
        Some((entry, word))
    }

    /// Names of any length could hold whole entries. Then all that came with them is passed on as mere text.
    async fn ambiguous(&mut self) -> Option<Entry> {
        let rest = self.output.fill_buf().await.ok()?;
        let start = String::from_utf8_lossy(&rest[..rest.len().min(512)]);
        if !Origin::parse(&start).may_have_long_names() {
            return None;
        }
        let (text, length) = (String::from_utf8_lossy(rest), rest.len());
        let message = (text.matches(END).count() != 3).then(|| text.replace(END, " "))?;
        self.was_cut = !text.ends_with('\n');
        self.output.consume(length);
        Some(Entry { message, ..Entry::default() })
    }

    /// A part of the header, without its [`END`].
    async fn part(&mut self) -> String {
        let mut bytes = Vec::new();
        while self.line(&mut bytes).await && !bytes.ends_with(END.as_bytes()) {}
        String::from_utf8_lossy(bytes.strip_suffix(END.as_bytes()).unwrap_or(&bytes)).into_owned()
    }

    /// A line and those that continue it, which begin with a tab. It never waits for more of them.
    async fn lines(&mut self) -> Option<String> {
        let mut bytes = Vec::new();
        while self.line(&mut bytes).await && self.output.buffer().starts_with(b"\t") {}
        self.was_cut = !bytes.ends_with(b"\n");
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// False if the log has ended, or `bytes` is full.
    async fn line(&mut self, bytes: &mut Vec<u8>) -> bool {
        let room = ENTRY_BYTES.saturating_sub(bytes.len()) as u64;
        (&mut self.output).take(room).read_until(b'\n', bytes).await.is_ok_and(|read| read > 0)
    }
}

fn first_line(text: &str) -> Option<String> {
    Some(label(text.lines().next()?)?.1.trim_end().to_owned())
}

fn duration(text: &str) -> Option<f64> {
    let text = text.strip_prefix("LOG:  ")?;
    // `log_error_verbosity = verbose` adds the SQLSTATE.
    let text = text.strip_prefix("00000: ").unwrap_or(text);
    text.strip_prefix("duration: ")?.split_once(" ms")?.0.parse().ok().filter(|ms: &f64| ms.is_finite())
}
