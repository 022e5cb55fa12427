//! A verification's result depends on the data, and on nothing that its owners have set.

use pgkeel_common::{agent::backup::VerifyOutcome, api::Method};

use crate::{assert_says, source::Source};

#[tokio::test]
async fn defaults_of_roles_and_databases_are_no_damage_and_a_corrupt_index_is() {
    let mut source = Source::start(17).await;
    source.sql("create database shop");
    let schema = "create table t as select generate_series(1, 50000) n, '{NULL}'::int[] a; create index on t (n); \
        create view v as table t; create materialized view m as table v";
    source.tool("psql", &["-Xq", "-d", "shop", "-c", schema]);
    for setting in [
        "transaction_timeout = 1",
        "idle_in_transaction_session_timeout = 1",
        "temp_file_limit = 0",
        "maintenance_work_mem = 64",
        "array_nulls = off",
        "restrict_nonsystem_relation_kind = 'view'",
    ] {
        source.sql(&format!("alter database shop set {setting}"));
    }
    source.store("b1", Method::Physical, &source.base_backup()).await;
    let mut dump = String::from_utf8(source.tool("pg_dumpall", &["--exclude-database=shop"])).unwrap();
    let shop = source.tool(
        "pg_dump",
        &[
            "--create",
            "dbname=shop options='-c transaction_timeout=0 -c idle_in_transaction_session_timeout=0'",
        ],
    );
    let end = dump.rfind("--\n-- PostgreSQL database cluster dump complete").unwrap();
    dump.insert_str(end, &String::from_utf8(shop).unwrap());
    source.store("d1", Method::Dump, dump.as_bytes()).await;

    // The index now claims to be sorted the other way.
    source.sql(
        "insert into ledger select generate_series(2, 100); \
         update pg_index set indoption = '1' where indrelid = 'ledger'::regclass",
    );
    source.store("b2", Method::Physical, &source.base_backup()).await;
    source.ship().await;

    for id in ["b1", "d1"] {
        let result = source.verify(id);
        assert_eq!(result.outcome, VerifyOutcome::Sound, "{result:?}");
    }
    let result = source.verify("b2");
    assert_eq!(result.outcome, VerifyOutcome::Damaged, "{result:?}");
    assert_says(&result.message, &["fails pg_amcheck", "ledger_pkey"]);
}
