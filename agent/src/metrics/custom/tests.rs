use super::{failure::Reason, *};
use crate::postgres::{managed::monitor_role, session::testing::TestServer, test_data::TestData};

/// It lifts its own timeout, and outlasts any cancellation.
const STUBBORN: &str = "create function public.stubborn() returns int language plpgsql as $$ begin loop begin \
    perform set_config('statement_timeout', '0', false), set_config('client_connection_check_interval', '0', false), \
    pg_sleep(600); exception when query_canceled then end; end loop; end $$";
const SLEEPING: &str =
    "select from pg_stat_activity where usename = 'pgkeel_monitor' and wait_event = 'PgSleep'";

struct Database {
    server: TestServer,
    agent: Session,
}

impl Database {
    /// `app` has the table `orders`, which the role may read, and `secrets`, which it may not.
    async fn new(major: u32, settings: &str) -> Self {
        let server = TestServer::new(major, settings);
        let agent = server.session().await;
        monitor_role::sync(&agent).await.unwrap();
        agent.run("create database app").await.unwrap();
        let database = Self { server, agent };
        let tables = "create table orders as values ('open'), ('open'), ('paid'); create table secrets (); \
            grant select on orders to pgkeel_monitor";
        database.sql(&format!("{tables}; {STUBBORN}")).await;
        database
    }

    async fn sql(&self, sql: &str) -> Vec<String> {
        self.server.log_in("postgres", "app").await.unwrap().texts(sql).await.unwrap()
    }

    async fn run(&self, sql: &str) -> Result<Vec<Series>, Failure> {
        supervise::run(&self.server.endpoint, &self.agent, &query("q", sql)).await
    }

    async fn fails(&self, sql: &str, reason: Reason, words: &str) {
        let failure = self.run(sql).await.expect_err(sql);
        assert!(failure.reason == reason && failure.message.contains(words), "{sql}: {failure:?}");
    }

    async fn until(&self, sql: &str, has_rows: bool) {
        while self.agent.any(sql).await.unwrap() != has_rows {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// A query that reads `orders` is ended for the sake of `other`, and not by its time limit.
    async fn gives_way(&self, words: &str, other: impl Future<Output = ()>) {
        let other = async {
            self.until(SLEEPING, true).await;
            other.await;
        };
        tokio::join!(self.fails("select stubborn() as value from orders", Reason::Blocking, words), other);
        self.until(SLEEPING, false).await;
    }
}

fn query(name: &str, sql: &str) -> CustomQuery {
    CustomQuery { name: name.into(), database: None, sql: sql.into() }
}

#[tokio::test]
async fn rows_become_series_and_a_bad_query_fails_alone_with_its_reason() {
    let database = Database::new(17, "").await;
    let queries = [
        query("typo", "selct 1"),
        CustomQuery { database: Some("absent".into()), ..query("lost", "select 1 as value") },
        query("orders", "select column1 as state, count(*) as value from orders group by 1; -- by state"),
        query("unnamed", "values (1)"),
        query(
            "odd",
            "select * from (values (E'a\"} 1\\nb', true), (null, false), ('c', null)) t (text, value)",
        ),
        query(
            "sessions_total",
            "select count(query) as value from pg_stat_activity where backend_type = 'walwriter'",
        ),
        query("none", "select 1 as value where false"),
    ];
    let custom = CustomQueries::default();
    run_all(database.server.endpoint.clone(), database.agent.clone(), queries.to_vec(), custom.runs.clone())
        .await;
    let text = |wanted| {
        let mut page = Page::default();
        custom.add_to(&mut page, wanted);
        page.render(None)
    };
    let all = text(&queries);
    for line in [
        r#"pgkeel_query_orders{state="open"} 2.0"#,
        r#"pgkeel_query_orders{state="paid"} 1.0"#,
        r#"pgkeel_query_odd{text="a\"} 1\nb"} 1.0"#,
        "pgkeel_query_odd 0.0",
        "# TYPE pgkeel_query_sessions counter",
        "pgkeel_query_sessions_total 1.0",
        r#"pgkeel_custom_query_up{query="none"} 1.0"#,
        r#"pgkeel_custom_query_up{query="typo"} 0.0"#,
        r#"pgkeel_custom_query_error{query="typo",reason="Error",sqlstate="42601"} 1.0"#,
        r#"pgkeel_custom_query_error{query="lost",reason="Error",sqlstate="3D000"} 1.0"#,
        r#"pgkeel_custom_query_error{query="unnamed",reason="BadColumn",sqlstate=""} 1.0"#,
    ] {
        assert!(all.lines().any(|it| it == line), "{line} is not in {all}");
    }
    assert!(!all.contains(r#"text="c""#) && !text(&queries[..2]).contains("orders"), "{all}");

    assert_eq!(
        database.run("select n, 1 as value from generate_series(1, 1000) n").await.unwrap().len(),
        1000
    );
    let columns: String = (0..17).map(|number| format!(", 1 as c{number}")).collect();
    for (sql, reason, words) in [
        ("select 1 where false", Reason::BadColumn, "no column named value"),
        ("select 1, 1 as value", Reason::BadColumn, "\"?column?\" cannot be a label"),
        ("select 1 as __name__, 1 as value", Reason::BadColumn, "cannot be a label"),
        ("select 1 as \"1a\", 1 as value", Reason::BadColumn, "cannot be a label"),
        ("select 1 as value, 2 as value", Reason::BadColumn, "twice"),
        ("select now() as value", Reason::BadValue, "extract(epoch"),
        ("select column1, 1 as value from orders", Reason::DuplicateLabels, "open"),
        ("select unnest(array['', null]) as a, 1 as value", Reason::DuplicateLabels, "[]"),
        ("select generate_series(1, 1e12) as n, 1 as value", Reason::TooLarge, "1000 rows"),
        ("select repeat('x', 1025) as a, 1 as value", Reason::TooLarge, "1024 bytes"),
        ("select repeat('x', 10000000) as a, 1 as value", Reason::TooLarge, "256 KiB"),
        (&format!("select 1 as value {columns}"), Reason::TooLarge, "16 labels"),
    ] {
        database.fails(sql, reason, words).await;
    }
}

#[tokio::test]
async fn a_query_can_neither_write_nor_gain_a_right() {
    for major in [14, 18] {
        let database = Database::new(major, "").await;
        database.agent.run("alter role pgkeel_monitor superuser noinherit").await.unwrap();
        monitor_role::sync(&database.agent).await.unwrap();
        let writer = "create function write() returns int language sql security definer \
            as 'delete from orders; select 1'; grant all on orders to pgkeel_monitor";
        database.sql(writer).await;
        for (sql, words) in [
            ("select count(*) as value from secrets", "permission denied for table secrets"),
            ("select count(*) as value from pg_authid", "permission denied"),
            ("select set_config('role', 'postgres', false) as a, 1 as value", "permission denied"),
            (
                "select set_config('session_authorization', 'postgres', false) as a, 1 as value",
                "permission denied",
            ),
            ("select write() as value", "read-only"),
            ("select set_config('transaction_read_only', 'off', false) as a, write() as value", "read-write"),
            ("with d as (delete from orders returning 1) select count(*) as value from d", "data-modifying"),
            ("select 1 as value; commit; delete from orders", "multiple commands"),
        ] {
            database.fails(sql, Reason::Error, words).await;
        }
        let reset = "select set_config('transaction_read_only', null, false) as a, write() as value";
        let _works_before_16 = database.run(reset).await;
        assert_eq!(database.sql("select count(*) from orders").await, ["3"]);
        let who =
            "select set_config('role', 'none', false) as a, session_user as b, current_user as c, 1 as value";
        let labels = database.run(who).await.unwrap().remove(0).labels;
        assert!(labels[1].1 == "pgkeel_monitor" && labels[2].1 == "pgkeel_monitor", "{labels:?}");
    }
}

#[tokio::test]
async fn a_query_cannot_lift_its_time_limit_and_holds_up_no_other() {
    let database = Database::new(18, "").await;
    let (mut custom, endpoint) = (CustomQueries::default(), &database.server.endpoint);
    let queries = [query("slow", "select stubborn() as value"), query("quick", "select 1 as value")];
    run_all(endpoint.clone(), database.agent.clone(), queries.to_vec(), custom.runs.clone()).await;
    database.until(SLEEPING, false).await;
    assert_eq!(custom.runs.lock()["slow"].result.as_ref().unwrap_err().reason, Reason::Timeout);

    custom.runs.lock().get_mut("quick").unwrap().result = Ok(Vec::new());
    custom.refresh(endpoint, &database.agent, &queries, Instant::now()).await;
    database.until(SLEEPING, true).await;
    assert_eq!(custom.runs.lock()["quick"].result.as_ref().unwrap().len(), 1);
}

#[tokio::test]
async fn a_query_gives_way_to_replay_locks_the_last_connections_and_drop_database() {
    for major in [14, 18] {
        let primary = Database::new(major, "max_connections = 20").await;
        let (copy, sockets) = (TestData::empty(major), primary.server.dir.path().to_str().unwrap());
        copy.run("pg_basebackup", &["-h", sockets, "-U", "postgres", "-D", "data", "-R", "-N", "-c", "fast"]);
        let server = TestServer::on(copy, major, "max_standby_streaming_delay = -1");
        let standby = Database { agent: server.session().await, server };
        let alter = async |column| drop(primary.sql(&format!("alter table orders add {column} int")).await);
        standby.gives_way("replay", alter("a")).await;
        primary.gives_way("its lock", alter("b")).await;

        primary.agent.run("alter database app connection limit 2").await.unwrap();
        primary.fails("select 1 as value", Reason::NoConnections, "last connections").await;
        primary.agent.run("alter database app connection limit -1").await.unwrap();
        let mut clients = Vec::new();
        for _ in 0..14 {
            clients.push(primary.server.session().await);
        }
        primary.fails("select 1 as value", Reason::NoConnections, "last connections").await;
        clients.truncate(1);
        primary.until("select from pg_stat_activity having count(usename) < 8", true).await;

        primary
            .gives_way("being dropped", async { clients[0].run("drop database app").await.unwrap() })
            .await;
    }
}
