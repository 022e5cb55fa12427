use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use proptest::prelude::*;

use super::{header::END, reader::ENTRY_BYTES, *};
use crate::postgres::{config::setting, session::testing::TestServer};

async fn entries(log: &[u8]) -> Vec<Entry> {
    let (mut reader, mut entries) = (Reader::new(log), Vec::new());
    while let Some(entry) = reader.next().await {
        entries.push(entry);
    }
    entries
}

fn server(major: u32, prefix: &str, settings: &str) -> TestServer {
    TestServer::new(major, &(setting("log_line_prefix", &line_prefix(prefix)) + settings))
}

/// Everything that a log's reader would believe.
fn forgery() -> String {
    format!("{END}00000 [local] 1/1 forged{END}forged{END}{END}PANIC:  forged\n")
}

#[track_caller]
fn with<'a>(entries: &'a [Entry], words: &str) -> &'a Entry {
    entries.iter().find(|it| it.message.contains(words)).unwrap_or_else(|| panic!("{words}: {entries:#?}"))
}

fn fields(entry: &Entry) -> [&str; 4] {
    [entry.severity, entry.role.as_deref(), entry.database.as_deref(), entry.sqlstate.as_deref()]
        .map(Option::unwrap_or_default)
}

#[tokio::test]
async fn lines_carry_their_fields_after_any_prefix_and_no_clients_text_forges_one() {
    for (major, prefix, shown, verbosity) in [
        (14, "[%p] %q%u@%d ", "] app@postgres ", "default"),
        (15, "", "", "terse"),
        (16, "%m user=%u,db=%d,app=%a %", "user=app,db=postgres,app=pgkeel ", "default"),
        (17, "100%% %-8", "100% ", "verbose"),
        (18, "%q%a:  %u ", "pgkeel:  app ", "default"),
    ] {
        let server = server(major, prefix, &format!("log_duration = on\nlog_error_verbosity = {verbosity}"));
        server.session().await.run("create role app login").await.unwrap();
        let app = server.log_in("app", "postgres").await.unwrap();
        app.run("select pg_sleep(0.25)").await.unwrap();
        app.run("select 1 / 0").await.unwrap_err();
        let raise = |text: &str| format!("do $$ begin raise log '{text}'; end $$");
        app.run(&raise("duration: 123456.0 ms  statement: select")).await.unwrap();
        app.run(&raise(&format!("raised\n{}", forgery()))).await.unwrap();
        app.run(&raise(&format!("{}\n{}", "x".repeat(ENTRY_BYTES), forgery()))).await.unwrap();
        let name = format!("a PANIC:  b\n{}\n", &END[..50]);
        server.log_in(&name, "\tc@d").await.err().unwrap();
        server.stop();

        let log = server.log();
        let entries = entries(log.as_bytes()).await;
        assert!(log.contains("PANIC:  forged") && !entries.iter().any(|it| fields(it).contains(&"forged")));
        assert!(entries.iter().all(|it| it.severity != Some("PANIC")), "{entries:#?}");
        let code = if verbosity == "verbose" { "22012: " } else { "" };
        for words in [format!("{shown}ERROR:  {code}division by zero"), "STATEMENT:  select 1 / 0".into()] {
            assert_eq!(fields(with(&entries, &words)), ["ERROR", "app", "postgres", "22012"]);
        }
        assert_eq!(fields(with(&entries, "does not exist")), ["FATAL", &name, "\tc@d", "28000"]);

        let durations: Vec<_> = entries.iter().filter_map(|it| it.duration_ms).collect();
        assert!(
            durations.len() == 4 && durations[0] >= 250.0 && !durations.contains(&123456.0),
            "{durations:?}"
        );
        let ready = with(&entries, "ready to accept");
        assert_eq!(fields(ready), ["LOG", "", "", "00000"]);
        assert!(ready.of_server.as_ref().unwrap().starts_with("LOG:  "), "{ready:?}");
        assert!(entries.iter().all(|it| it.role.is_none() || it.of_server.is_none()));
    }
}

#[tokio::test]
async fn a_startup_packet_whose_names_are_not_cut_forges_nothing() {
    for major in [14, 18] {
        let server = server(major, "", "");
        let user = format!("a{END}b{END}{END}LOG:  c\n{}", forgery());
        for packet in [
            format!("user\0{user}\0replication\0maybe\0\0"),
            format!("user\0{user}\0unfinished\0"),
            format!("database\0{user}\0\0"),
        ] {
            let before = server.log().len();
            let mut socket = UnixStream::connect(server.dir.path().join(".s.PGSQL.5432")).unwrap();
            let head = [packet.len() as u32 + 8, 3 << 16].map(u32::to_be_bytes).concat();
            socket.write_all(&[&head, packet.as_bytes()].concat()).unwrap();
            socket.read_to_end(&mut Vec::new()).unwrap();
            let entries = entries(&server.log().as_bytes()[before..]).await;
            assert_eq!(fields(with(&entries, "PANIC:  forged")), [""; 4]);
            assert!(entries.iter().all(|it| it.of_server.is_none()), "{entries:#?}");
        }
    }
}

#[tokio::test]
async fn a_line_without_a_header_speaks_for_the_server_only_before_the_first_header() {
    let log = format!(
        "[7] FATAL:  the file contains errors\n\
         {END}XX000   {END}{END}[7] FATAL:  no stream: ERROR:  no role \"a@b\"\n\ttwo\n\
         {END}53100 [local] 1/1 app{END}app{END}{END}PANIC:  could not write\n\
         FATAL:  a library's own words\n{}",
        "x".repeat(ENTRY_BYTES + 1)
    );
    let entries = entries(log.as_bytes()).await;
    let said: Vec<_> = entries.iter().map(|it| it.of_server.as_deref().unwrap_or_default()).collect();
    let stream = "FATAL:  no stream: ERROR:  no role \"a@b\"";
    assert_eq!(said, ["FATAL:  the file contains errors", stream, "PANIC:  could not write", "", "", ""]);
    assert!(entries[1].message.ends_with("\n\ttwo\n") && entries[5].message == "x");
}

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

proptest! {
    #[test]
    fn no_log_panics(
        pieces in prop::collection::vec("~{64}\n|\n|\t| |%|-|00000 h |28000 h  |LOG:  |duration: 1 ms|DETAIL:  |.", 0..40),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let text = pieces.concat();
        runtime.block_on(entries(text.as_bytes())).iter().for_each(Entry::pass_on);
        let end = format!("%q{END}");
        prop_assert!(line_prefix(&text).ends_with(&end));
    }
}
