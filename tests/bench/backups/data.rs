//! The two data sets, as SQL that gives both systems the same rows and the same changes.

use clap::ValueEnum;

/// Enough for every process to have a file of its own.
const LARGE_TABLES: u32 = 8;
const ROWS_A_MEBIBYTE: u32 = 4900;
/// So that one transaction's locks fit.
const TABLES_A_COMMIT: u32 = 500;

/// It differs after each [`change`].
pub const DIGEST: &str = "SELECT digest()";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum DataSet {
    /// Eight tables that compress about three to one
    Large,
    /// Many tables of one page each
    Small,
}

impl DataSet {
    /// Statements for `psql`.
    pub fn fill(self, mebibytes: u32, tables: u32) -> String {
        let (tables, rows, finish) = match self {
            // Otherwise the first read of a page would change it.
            Self::Large => (LARGE_TABLES, mebibytes * ROWS_A_MEBIBYTE / LARGE_TABLES, "VACUUM FREEZE;"),
            Self::Small => (tables, 30, ""),
        };
        format!(
            "SELECT setseed(0.5);
            CREATE TABLE changes (number serial, name text);
            CREATE FUNCTION digest() RETURNS text LANGUAGE plpgsql AS $$
              DECLARE last text := coalesce((SELECT name FROM changes ORDER BY number DESC LIMIT 1), 't1');
              BEGIN
                EXECUTE format('SELECT concat_ws(''-'', %L, count(*), sum(version), sum(amount)) FROM %I', last, last)
                  INTO last;
                RETURN last;
              END $$;
            DO $$ BEGIN
              FOR number IN 1..{tables} LOOP
                EXECUTE format($sql$ CREATE TABLE t%s WITH (fillfactor = 95) AS
                  SELECT id::int8, 0 AS version, (random() * 100000)::int4 AS amount,
                    timestamptz '2026-01-01Z' + id * interval '1 s' AS placed,
                    md5(id || '/%1$s')::uuid AS reference,
                    encode(sha256(int8send(id::int8 << 20 | %1$s)), 'hex')::varchar(64) AS token,
                    (ARRAY['The order was paid by card, and left the warehouse on time.',
                      'The customer has asked for delivery to a neighbour instead.',
                      'One item was out of stock, so it follows in a second parcel.'])[1 + id %% 3]::varchar(64) AS note
                  FROM generate_series(1, {rows}) id $sql$, number);
                IF number % {TABLES_A_COMMIT} = 0 THEN COMMIT; END IF;
              END LOOP;
            END $$;
            {finish}"
        )
    }
}

/// Updates one row in each of 1% of the pages, which are picked at random. The new row stays in its page.
pub fn change(round: u32) -> String {
    format!(
        "SELECT setseed(1.0 / (2 + {round}));
        DO $$ DECLARE found_table record; BEGIN
          FOR found_table IN
            WITH pages AS MATERIALIZED (
              SELECT relname, page FROM pg_class, generate_series(0, pg_relation_size(oid) / 8192 - 1) page
              WHERE relname ~ '^t[0-9]+$' ORDER BY relname, page),
            picked AS (SELECT * FROM pages ORDER BY random() LIMIT (SELECT ceil(count(*) / 100.0) FROM pages))
            SELECT relname, array_agg(format('(%s,%s)', page, 1 + {round})::tid) AS places
            FROM picked GROUP BY 1 ORDER BY 1
          LOOP
            EXECUTE format('UPDATE %I SET version = version + 1 WHERE ctid = ANY ($1)', found_table.relname)
              USING found_table.places;
            INSERT INTO changes (name) VALUES (found_table.relname);
            COMMIT;
          END LOOP;
        END $$;"
    )
}
