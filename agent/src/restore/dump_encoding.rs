//! Undoes what Windows and editors do to a dump, and so gives the bytes that `pg_dumpall` wrote.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

const PIECE_BYTES: usize = 64 << 10;
const SET_ENCODING: &[u8] = b"SET client_encoding = ";

pub fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// Drops a byte order mark, and turns UTF-16 into UTF-8. Any other bytes pass as they are.
pub fn decode(dump: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(dump)
}

/// Takes from each line's end the carriage returns that a conversion has added.
///
/// Their count comes from a line that holds no data, so one that is part of a value or a function stays.
pub struct Lines<R> {
    text: BufReader<R>,
    added_returns: usize,
    was_utf16: bool,
    piece: io::Cursor<Vec<u8>>,
    /// The carriage returns at the end of a piece that ends within its line.
    held: Vec<u8>,
}

impl<R: Read> Lines<R> {
    pub fn new(text: R, added_returns: usize, was_utf16: bool) -> Self {
        let text = BufReader::with_capacity(PIECE_BYTES, text);
        Self { text, added_returns, was_utf16, piece: io::Cursor::default(), held: Vec::new() }
    }

    /// Empty at the end of the dump.
    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = std::mem::take(&mut self.held);
        let read = (&mut self.text).take(PIECE_BYTES as u64).read_until(b'\n', &mut piece)?;
        let ends_line = piece.pop_if(|last| *last == b'\n').is_some();
        let returns = piece.iter().rev().take(self.added_returns).take_while(|&&byte| byte == b'\r').count();
        if ends_line {
            piece.truncate(piece.len() - returns);
            piece.push(b'\n');
        } else if read == PIECE_BYTES {
            self.held = piece.split_off(piece.len() - returns);
        }
        match piece.strip_prefix(SET_ENCODING).filter(|_| self.was_utf16) {
            None | Some(b"'UTF8';\n" | b"'SQL_ASCII';\n") => Ok(piece),
            Some(_) => Err(io::Error::other(
                "it was converted to UTF-16, and its client_encoding is not UTF8, so its text cannot be recovered. \
                 Write it with pg_dumpall --file, and not with the shell's >",
            )),
        }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.added_returns == 0 && !self.was_utf16 {
            return self.text.read(buffer);
        }
        let mut filled = self.piece.read(buffer)?;
        while filled < buffer.len() {
            self.piece = io::Cursor::new(self.next_piece()?);
            match self.piece.read(&mut buffer[filled..])? {
                0 => break,
                read => filled += read,
            }
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_end_is_found_wherever_a_long_line_is_cut() {
        for length in PIECE_BYTES - 4..PIECE_BYTES + 2 {
            for end in ["\n", "\r\n", "\ry\n", "\r"] {
                let text = "x".repeat(length) + end;
                let mut read = String::new();
                Lines::new(text.replace('\n', "\r\n").as_bytes(), 1, false)
                    .read_to_string(&mut read)
                    .unwrap();
                assert!(read == text, "{length} {end:?}");
            }
        }
    }
}
