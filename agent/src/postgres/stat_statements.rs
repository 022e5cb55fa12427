//! Masks passwords' verifiers in the query texts of `pg_stat_statements`, which every monitoring role can read.
//!
//! Our sessions record none, but `\password` and earlier agents do. The files are edited, since the library records
//! whether or not any database has its functions, and since that keeps the statistics. They have no checksum, and
//! the view reads the texts from them each time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use tokio::{task::spawn_blocking, time::sleep};

use super::{Postgres, verifiers};

/// Written at a shutdown, and loaded at the next start.
const SAVED: &str = "pg_stat/pg_stat_statements.stat";
const LIVE: &str = "pg_stat_tmp/pgss_query_texts.stat";
const INTERVAL: Duration = Duration::from_secs(20);

/// Before PostgreSQL starts. A failure must not keep it from starting.
pub fn mask_saved(data: &Path) {
    mask(&data.join(SAVED));
}

pub async fn watch(postgres: Arc<Postgres>) {
    let mut seen = None;
    loop {
        let file = postgres.data.join(LIVE);
        let look = move || {
            let modified = file.metadata().and_then(|it| it.modified()).ok();
            if modified != seen {
                mask(&file);
            }
            modified
        };
        seen = spawn_blocking(look).await.ok().flatten();
        sleep(INTERVAL).await;
    }
}

fn mask(path: &Path) {
    match File::options().read(true).write(true).open(path).and_then(|file| overwrite(&file)) {
        Ok(0) => {}
        Ok(count) => tracing::info!(count, "masked passwords' verifiers in pg_stat_statements"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => tracing::warn!(%error, "cannot mask passwords' verifiers in pg_stat_statements"),
    }
}

fn overwrite(file: &File) -> io::Result<usize> {
    let (mut reader, mut text, mut offset, mut count) = (BufReader::new(file), Vec::new(), 0, 0);
    while reader.read_until(0, &mut text)? > 0 {
        for found in verifiers::find(&text) {
            let (at, mut now) = (offset + found.start as u64, vec![0; found.len()]);
            // PostgreSQL may have compacted the file meanwhile.
            if file.read_exact_at(&mut now, at).is_ok() && now == text[found] {
                file.write_all_at(&vec![b'*'; now.len()], at)?;
                count += 1;
            }
        }
        offset += text.len() as u64;
        text.clear();
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use postgres_protocol::password::{md5, scram_sha_256};

    use super::*;
    use crate::postgres::session::testing::TestServer;

    #[tokio::test]
    async fn recorded_verifiers_are_masked_and_the_statistics_stay() {
        let server = TestServer::new(18, "shared_preload_libraries = pg_stat_statements\n");
        let log_in = async || server.log_in("postgres", "postgres").await.unwrap();
        let recorded = async || {
            let ask = "select query from pg_stat_statements where query ~ '^create role' order by 1";
            log_in().await.texts(ask).await.unwrap()
        };
        let create = async |name, verifier: String| {
            log_in().await.run(&format!("create role {name} password '{verifier}'")).await.unwrap();
            format!("create role {name} password '{}'", "*".repeat(verifier.len()))
        };
        let mut masked = vec![create("a", scram_sha_256(b"a")).await, create("b", md5(b"b", "b")).await];
        log_in().await.run("create extension pg_stat_statements").await.unwrap();
        assert!(recorded().await[0].contains("SCRAM-SHA-256$4096:"));

        server.stop();
        mask_saved(&server.data());
        server.start();
        assert_eq!(recorded().await, masked);

        masked.push(create("c", scram_sha_256(b"c")).await);
        mask(&server.data().join(LIVE));
        assert_eq!(recorded().await, masked);
    }
}
