use std::time::Duration;

use super::collector::LocalCollector;
use crate::postgres::session::testing::TestServer;

#[tokio::test]
async fn sizes_and_counters_follow_the_work_on_every_major() {
    const WORK: &str = "create table t as select n, repeat('x', 100) from generate_series(1, 5000) n; \
        update t set n = 0 where n <= 700; delete from t where n > 4700; \
        set work_mem = 64; select count(*) from (select * from t order by n desc offset 0) sorted";
    for major in 14..=18 {
        let server = TestServer::new(major, "");
        let admin = server.session().await;
        admin.run("create database app").await.unwrap();
        // A session's statistics are published at the latest when it ends.
        server.log_in("postgres", "app").await.unwrap().run(WORK).await.unwrap();
        let truth = "select tup_returned, tup_fetched, tup_inserted, tup_updated, tup_deleted, temp_files, \
            temp_bytes, pg_database_size(datid) from pg_stat_database \
            where datname = 'app' and tup_updated >= 700 and temp_files > 0 and numbackends = 0";
        admin.run("checkpoint").await.unwrap();

        let mut page = String::new();
        for _ in 0..600 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let Some(row) = admin.rows(truth).await.unwrap().pop() else { continue };
            page =
                LocalCollector::default().sample_of(&server.endpoint, Vec::new()).await.unwrap().render(None);
            let tuples = ["returned", "fetched", "inserted", "updated", "deleted"]
                .map(|it| format!("tuples_{it}_total"));
            let others = ["temp_files_total", "temp_bytes_total", "database_size_bytes"].map(str::to_owned);
            let agrees = |(at, name): (usize, &String)| {
                page.contains(&format!(
                    "pgkeel_{name}{{database=\"app\"}} {}.0\n",
                    row.get::<u64>(at).unwrap()
                ))
            };
            let is_positive = |name| page.contains(name) && !page.contains(&format!("{name} 0.0\n"));
            if tuples.iter().chain(&others).enumerate().all(agrees)
                && ["pgkeel_checkpoints_requested_total", "pgkeel_checkpoint_buffers_total"]
                    .into_iter()
                    .all(is_positive)
            {
                assert!(page.contains("pgkeel_checkpoints_timed_total 0.0\n"), "{page}");
                page = "agrees".into();
                break;
            }
        }
        assert_eq!(page, "agrees", "{major}");
    }
}
