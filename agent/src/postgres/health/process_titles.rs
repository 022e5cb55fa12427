//! What a process of PostgreSQL's is, by its title. The pod's name, and any role's or database's, is in it too.

use crate::{
    postgres::{Postgres, layout::wal::is_segment},
    process::{self, Backend},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Title<'a> {
    /// With the WAL segment that it reads or waits for.
    Startup(Option<&'a str>),
    WalReceiver {
        streams: bool,
    },
    Checkpointer,
    Session(Session<'a>),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session<'a> {
    /// Its first word, if the name has several.
    pub user: &'a str,
    pub sends_wal: bool,
    pub has_database: bool,
    pub is_local: bool,
    /// It has logged in, and has not been told yet that it may send a statement.
    pub is_starting: bool,
}

impl<'a> Title<'a> {
    pub fn of(backend: &'a Backend) -> Self {
        Self::parse(&backend.title)
    }

    fn parse(title: &'a str) -> Self {
        let Some((_pod, title)) = title.strip_prefix("postgres: ").and_then(|rest| rest.split_once(": "))
        else {
            return Self::Other;
        };
        let words: Vec<_> = title.split_whitespace().collect();
        // Only a session has a client: `[local]`, or an address and a port.
        let is_client = |word: &&str| {
            let port = word.strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
            *word == "[local]" || port.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if let Some(client) = words.iter().rposition(is_client) {
            let sends_wal = words.first() == Some(&"walsender");
            return Self::Session(Session {
                user: words.get(usize::from(sends_wal)).unwrap_or(&""),
                sends_wal,
                has_database: client > 1 + usize::from(sends_wal),
                is_local: words[client] == "[local]",
                is_starting: words[client + 1..] == ["startup"],
            });
        }
        match words[..] {
            ["startup", ref rest @ ..] => Self::Startup(rest.iter().copied().find(|word| is_segment(word))),
            ["walreceiver", ref rest @ ..] => {
                Self::WalReceiver { streams: rest.first() == Some(&"streaming") }
            }
            ["checkpointer", ..] => Self::Checkpointer,
            _ => Self::Other,
        }
    }
}

pub fn backends(postgres: &Postgres) -> anyhow::Result<Vec<Backend>> {
    process::backends(postgres.postmaster.borrow().pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_of_a_cluster_or_a_role_is_taken_for_what_a_process_does() {
        const SEGMENT: &str = "00000002000000000000001A";
        // With its ordinal and the colon, the first is as long as a segment's name.
        for cluster in ["customer-api-postgres", "startup", "walreceiver-streaming", "abcdefabcdefabcdefabc"]
        {
            let is = |title: &str, expected| {
                assert_eq!(Title::parse(&format!("postgres: {cluster}-0: {title}   ")), expected, "{title}");
            };
            is(&format!("startup recovering {SEGMENT}"), Title::Startup(Some(SEGMENT)));
            is(&format!("startup waiting for {SEGMENT}"), Title::Startup(Some(SEGMENT)));
            is("startup waiting for 00000003.history", Title::Startup(None));
            is("walreceiver", Title::WalReceiver { streams: false });
            is("walreceiver streaming 0/3000148", Title::WalReceiver { streams: true });
            is("checkpointer performing shutdown checkpoint", Title::Checkpointer);
            is("background writer", Title::Other);

            let client = Session {
                user: "walreceiver",
                sends_wal: false,
                has_database: true,
                is_local: false,
                is_starting: false,
            };
            is("walreceiver startup fd00::1(5) idle", Title::Session(client));
            is(
                "walreceiver app 10.0.0.1(5) startup",
                Title::Session(Session { is_starting: true, ..client }),
            );
            is("walreceiver app [local] SELECT", Title::Session(Session { is_local: true, ..client }));
            is(
                "walsender walreceiver 10.0.0.1(5) streaming 0/1",
                Title::Session(Session { sends_wal: true, has_database: false, ..client }),
            );
        }
        assert_eq!(Title::parse("postgres -D /pgdata/17"), Title::Other);
    }
}
