//! A custom query's session. It is a login of the monitoring role, so there is no stronger role to go back to.

use anyhow::Context;
use pgkeel_common::{
    agent::{MONITOR_ROLE, pod::POSTGRES_PORT},
    api::CustomQuery,
};
use tokio::{
    io::{self, AsyncReadExt},
    net::UnixStream,
};
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

use super::{
    failure::{Failure, Reason},
    series::{MAX_ROWS, Table},
};
use crate::postgres::session::{Endpoint, Options};

/// Of all that PostgreSQL sends, so that no value, error or notice can fill the agent's memory.
const MAX_BYTES: u64 = 256 << 10;

/// All else, such as `search_path`, is as any client of the database has it.
const SETTINGS: [(&str, &str); 9] = [
    // It stops if the agent does.
    ("client_connection_check_interval", "1s"),
    ("client_min_messages", "error"),
    ("cursor_tuple_fraction", "1"),
    ("extra_float_digits", "1"),
    ("jit", "off"),
    ("lock_timeout", "1s"),
    ("max_parallel_workers_per_gather", "0"),
    ("post_auth_delay", "0"),
    ("role", "none"),
];

pub async fn fetch(endpoint: &Endpoint, query: &CustomQuery) -> Result<Table, Failure> {
    let socket = UnixStream::connect(endpoint.sockets.join(format!(".s.PGSQL.{POSTGRES_PORT}"))).await;
    let (reader, writer) = socket.context("cannot reach PostgreSQL")?.into_split();
    let mut reader = reader.take(MAX_BYTES);
    let options = SETTINGS.into_iter().fold(Options::default(), |all, (name, value)| all.with(name, value));
    let mut config = tokio_postgres::Config::new();
    config
        .user(MONITOR_ROLE)
        .dbname(query.database())
        .application_name("pgkeel")
        .options(options.to_string());
    let (client, connection) = config.connect_raw(io::join(&mut reader, writer), NoTls).await?;
    let (table, _seen_by_the_client) = tokio::join!(read(client, &query.sql), connection);
    if reader.limit() == 0 {
        let limit = MAX_BYTES >> 10;
        return Err(Reason::TooLarge.because(format!("its result is over {limit} KiB. Return less")));
    }
    Ok(table?)
}

/// The transaction is never committed. Before 16, a query can reset `transaction_read_only`.
async fn read(client: Client, sql: &str) -> Result<Table, Error> {
    client.batch_execute("begin isolation level read committed read only").await?;
    // The extended protocol takes one statement, and a cursor only one that reads.
    client.execute_typed(&format!("declare result no scroll cursor for {sql}"), &[]).await?;
    let mut table = Table::default();
    for message in client.simple_query(&format!("fetch {} from result", MAX_ROWS + 1)).await? {
        match message {
            SimpleQueryMessage::RowDescription(columns) => {
                table.columns = columns.iter().map(|column| column.name().to_owned()).collect();
            }
            SimpleQueryMessage::Row(row) => {
                let cells = (0..row.len()).map(|at| Ok(row.try_get(at)?.map(str::to_owned)));
                table.rows.push(cells.collect::<Result<_, Error>>()?);
            }
            _ => {}
        }
    }
    Ok(table)
}
