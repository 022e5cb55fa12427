//! Passes `pg_dumpall`'s output on to psql, without the few statements that cannot work on new data.
//!
//! So psql can stop at the first error. Every line keeps its number. Tablespaces lose their locations, which another
//! server may use, and so are made inside PGDATA.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::MultiGzDecoder;
use pgkeel_common::agent::SUPERUSER;

use super::dump_encoding::{self, Lines};

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// `pzstd` begins with a frame that readers skip.
const ZSTD_SKIPPABLE: &[u8] = &[0x50, 0x2a, 0x4d, 0x18];
const TITLE: &[u8] = b"-- PostgreSQL database cluster dump";
const TRAILER: &[u8] = b"-- PostgreSQL database cluster dump complete";
/// How near to its end of the dump each of those two must be.
const EDGE_BYTES: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is truncated: it does not end as pg_dumpall's output does. Use a dump that was completed")]
    Truncated,
    #[error("is not the output of pg_dumpall. Load a dump of one database into a new cluster yourself")]
    Foreign,
    #[error("has lines that end in CR alone. Use the file as pg_dumpall wrote it")]
    LineEnds,
    #[error("is damaged: {0}")]
    Unreadable(io::Error),
    #[error("was not read to its end")]
    Unheard,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Unreadable(error) }
    }
}

/// Returns how many roles have an MD5 password.
pub fn feed(dump: &mut dyn Read, psql: &mut dyn Write) -> Result<usize, Error> {
    let (mut text, mut tail) = (BufReader::with_capacity(BUFFER_BYTES, as_written(dump)?), Vec::new());
    let mut pass = |bytes: &[u8]| {
        tail.extend_from_slice(&bytes[bytes.len().saturating_sub(EDGE_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(EDGE_BYTES));
        psql.write_all(bytes).map_err(|_| Error::Unheard)
    };
    let (mut preamble, mut line) = (Preamble::default(), Vec::new());
    while !preamble.is_over && (&mut text).take(BUFFER_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        drop_grantor(&mut line);
        preamble.drop_location(&mut line);
        pass(if preamble.keeps(&line) { &line } else { b"\n" })?;
        line.clear();
    }
    while let bytes @ [_, ..] = text.fill_buf()? {
        let length = bytes.len();
        pass(bytes)?;
        text.consume(length);
    }
    if contains(&tail, TRAILER) { Ok(preamble.md5_passwords) } else { Err(Error::Truncated) }
}

/// The text as `pg_dumpall` wrote it. The title's line shows how the line ends were converted.
fn as_written(dump: &mut dyn Read) -> Result<impl Read, Error> {
    let (mark, bytes) = peek(decompress(dump)?, 2)?;
    let (start, text) = peek(dump_encoding::decode(bytes), EDGE_BYTES)?;
    let Some(title) = start.windows(TITLE.len()).position(|window| window == TITLE) else {
        return Err(if start.len() <= 2 * TITLE.len() { Error::Truncated } else { Error::Foreign });
    };
    let rest = &start[title + TITLE.len()..];
    let returns = rest.iter().take_while(|&&byte| byte == b'\r').count();
    if returns > 0 && rest.get(returns).is_some_and(|&next| next != b'\n') {
        return Err(Error::LineEnds);
    }
    Ok(Lines::new(text, returns, dump_encoding::is_utf16(&mark)))
}

/// From 16 on a grantor needs ADMIN OPTION. Earlier dumps, which never say INHERIT, name grantors that lack it.
fn drop_grantor(line: &mut Vec<u8>) {
    const BY: &[u8] = b" GRANTED BY ";
    let is_old = line.starts_with(b"GRANT ")
        && line.ends_with(b"\n")
        && line.trim_ascii_end().ends_with(b";")
        && !contains(line, b" INHERIT ");
    if is_old && let Some(at) = line.windows(BY.len()).rposition(|window| window == BY) {
        line.truncate(at);
        line.extend(b";\n");
    }
}

fn decompress<'a>(dump: &'a mut dyn Read) -> io::Result<Box<dyn Read + 'a>> {
    let (magic, dump) = peek(dump, ZSTD.len())?;
    let dump = BufReader::with_capacity(BUFFER_BYTES, dump);
    Ok(match magic.as_slice() {
        ZSTD | ZSTD_SKIPPABLE => Box::new(zstd::Decoder::with_buffer(dump)?),
        magic if magic.starts_with(GZIP) => Box::new(MultiGzDecoder::new(dump)),
        _ => Box::new(dump),
    })
}

/// The first bytes, and a reader that still begins with them.
fn peek(mut reader: impl Read, bytes: usize) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    (&mut reader).take(bytes as u64).read_to_end(&mut start)?;
    Ok((start.clone(), io::Cursor::new(start).chain(reader)))
}

fn contains(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes.windows(wanted.len()).any(|window| window == wanted)
}

/// The part before the first database, which is about roles. No table's data is in it.
#[derive(Default)]
struct Preamble {
    is_over: bool,
    has_created: bool,
    /// Within a quoted name that spans lines, in a statement that is left out.
    in_name: bool,
    tablespace: InTablespace,
    md5_passwords: usize,
}

/// The place in a `CREATE TABLESPACE`, whose names and location may span lines.
#[derive(Clone, Copy, Default, PartialEq)]
enum InTablespace {
    #[default]
    No,
    Words,
    Name,
    Location,
}

impl Preamble {
    /// PostgreSQL allows no quotation mark in a location.
    fn drop_location(&mut self, line: &mut Vec<u8>) {
        use InTablespace::{Location, Name, No, Words};
        if self.tablespace == No && line.starts_with(b"CREATE TABLESPACE ") {
            self.tablespace = Words;
        }
        line.retain(|&byte| {
            let before = self.tablespace;
            self.tablespace = match (before, byte) {
                (Words, b'"') => Name,
                (Name, b'"') => Words,
                (Words, b'\'') => Location,
                (Location, b'\'') | (Words, b';') => No,
                (same, _) => same,
            };
            (before, self.tablespace) != (Location, Location)
        });
    }

    fn keeps(&mut self, line: &[u8]) -> bool {
        let line = String::from_utf8_lossy(line);
        let begins = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
        // `pg_dumpall --clean` drops all that it is about to create, and none of it is there.
        if self.in_name || !self.has_created && begins(&["DROP DATABASE ", "DROP ROLE ", "DROP TABLESPACE "])
        {
            self.in_name ^= !line.matches('"').count().is_multiple_of(2);
            return false;
        }
        self.has_created |= begins(&["CREATE "]);
        self.is_over = begins(&["\\connect ", "-- PostgreSQL database dump"]);
        self.md5_passwords += usize::from(begins(&["ALTER ROLE "]) && line.contains(" PASSWORD 'md5"));
        let created = line.trim_end().strip_prefix("CREATE ROLE ").and_then(|rest| rest.strip_suffix(';'));
        created.is_none_or(|role| role != SUPERUSER && role != format!("\"{SUPERUSER}\""))
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    const DUMP: &str = "--\n-- PostgreSQL database cluster dump\n--\n\\restrict key\n\
        DROP DATABASE shop;\nDROP ROLE postgres;\nDROP ROLE \"two\nlines\";\n\
        CREATE ROLE postgres;\nCREATE ROLE postgres2;\nALTER ROLE postgres2 WITH LOGIN PASSWORD 'md5ab';\n\
        -- PostgreSQL database dump\nDROP DATABASE template1;\n\\connect template1\n\
        COPY t FROM stdin;\nCREATE ROLE postgres;\n\\.\n\
        --\n-- PostgreSQL database cluster dump complete\n--\n\n";

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    fn zstd(text: &str) -> Vec<u8> {
        zstd::encode_all(text.as_bytes(), 3).unwrap()
    }

    fn fed(mut dump: &[u8]) -> Result<String, Error> {
        let mut psql = Vec::new();
        feed(&mut dump, &mut psql).map(|_| String::from_utf8(psql).unwrap())
    }

    #[test]
    fn only_the_first_drops_and_the_superusers_creation_are_left_out() {
        let fed = fed(DUMP.as_bytes()).unwrap();
        let changed = DUMP.lines().zip(fed.lines()).filter(|(before, after)| before != after);
        assert_eq!(
            Vec::from_iter(changed.map(|(before, _)| before)),
            [
                "DROP DATABASE shop;",
                "DROP ROLE postgres;",
                "DROP ROLE \"two",
                "lines\";",
                "CREATE ROLE postgres;"
            ]
        );
        assert_eq!(fed.lines().count(), DUMP.lines().count());
        assert_eq!(feed(&mut DUMP.as_bytes(), &mut io::sink()).unwrap(), 1);
    }

    #[test]
    fn a_tablespace_loses_its_location_and_nothing_else() {
        let dump = |location: &str| {
            let create = format!("CREATE TABLESPACE \"it's\n\"\";\" OWNER boss LOCATION  E'{location}';");
            let comment = "COMMENT ON TABLESPACE fast IS '/kept';";
            DUMP.replace("CREATE ROLE postgres2;", &format!("{create}\n{comment}"))
                .replace("COPY t FROM stdin;", "COPY t FROM stdin;\nCREATE TABLESPACE a LOCATION '/row';")
        };
        let fed = fed(dump("/a\\\\b\"; LOCATION \n").as_bytes()).unwrap();
        for kept in ["\"it's\n\"\";\" OWNER boss LOCATION  E'';\n", "IS '/kept';", "LOCATION '/row';"] {
            assert!(fed.contains(kept), "{kept} in {fed}");
        }
    }

    #[test]
    fn only_a_membership_from_before_16_loses_its_grantor() {
        let dump = |grant: &str| DUMP.replace("CREATE ROLE postgres2;", grant);
        let old = fed(dump("GRANT g TO u GRANTED BY boss;").as_bytes()).unwrap();
        assert!(old.contains("\nGRANT g TO u;\n"), "{old}");
        let new = "GRANT g TO u WITH INHERIT TRUE GRANTED BY boss;";
        assert!(fed(dump(new).as_bytes()).unwrap().contains(new));
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn a_dump_that_windows_has_converted_gives_the_same_script_and_keeps_the_datas_own_returns() {
        let dump = DUMP
            .replace("CREATE ROLE postgres2;", "GRANT g TO u GRANTED BY boss;")
            .replace("COPY t", "COMMENT ON TABLE t IS 'é\r\nb\nc\rd\u{feff}';\nCOPY t");
        let (expected, crlf) = (fed(dump.as_bytes()).unwrap(), dump.replace('\n', "\r\n"));
        assert!(expected.contains("GRANT g TO u;\n") && expected.contains("'é\r\nb\nc\rd\u{feff}'"));
        for (variant, bytes) in [
            ("CR LF", crlf.clone().into_bytes()),
            ("CR LF twice", crlf.replace('\n', "\r\n").into_bytes()),
            ("CR LF in gzip", gzip(&crlf)),
            ("BOM", format!("\u{feff}{dump}").into_bytes()),
            ("UTF-16LE", utf16(&crlf, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&dump, u16::to_be_bytes)),
        ] {
            assert_eq!(fed(&bytes).unwrap(), expected, "{variant}");
        }
    }

    #[test]
    fn bytes_of_another_encoding_pass_unchanged_and_a_conversion_that_cannot_be_undone_is_named() {
        let latin = DUMP.replace("COPY t", "SET client_encoding = 'LATIN1';\n-- ?\nCOPY t");
        let bytes = Vec::from_iter(latin.bytes().map(|byte| if byte == b'?' { 0xe9 } else { byte }));
        let mut psql = Vec::new();
        feed(&mut bytes.as_slice(), &mut psql).unwrap();
        assert!(contains(&psql, b"-- \xe9\n"));
        let refusal = fed(&utf16(&latin, u16::to_le_bytes)).unwrap_err().to_string();
        assert!(refusal.contains("UTF-16") && refusal.contains("pg_dumpall --file"), "{refusal}");
        assert!(matches!(fed(DUMP.replace('\n', "\r").as_bytes()), Err(Error::LineEnds)));
    }

    #[test]
    fn gzip_and_zstd_are_known_by_their_content_and_may_have_several_parts() {
        let (first, second) = DUMP.split_at(100);
        for compress in [gzip, zstd] {
            let dump = [compress(first), compress(second)].concat();
            assert_eq!(fed(&dump).unwrap(), fed(DUMP.as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_cut_stream_is_truncated_wherever_it_is_cut() {
        for dump in [gzip(DUMP), zstd(DUMP)] {
            for length in 0..dump.len() {
                let outcome = fed(&dump[..length]);
                assert!(matches!(outcome, Err(Error::Truncated)), "{length} of {}: {outcome:?}", dump.len());
            }
        }
    }

    #[test]
    fn a_sound_gzip_of_a_dump_that_failed_is_truncated() {
        for length in [0, 100, DUMP.len() - 10] {
            assert!(matches!(fed(&gzip(&DUMP[..length])), Err(Error::Truncated)), "{length}");
        }
    }

    #[test]
    fn a_dump_of_one_database_is_refused() {
        assert!(matches!(fed(DUMP.replace(" cluster", "").as_bytes()), Err(Error::Foreign)));
    }
}
