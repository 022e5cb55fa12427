//! Cuts PGDATA into slices. Each is one worker's task, and gives one index and at most one pack.

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{BLOCK_BYTES, Entry, RelationFile};

/// Small slices keep every worker busy on a small database, and large ones keep the objects of a large one few.
const FIRST_BYTES: u64 = 16 << 20;
const DOUBLES_AFTER: u32 = 256;
const DOUBLINGS: u32 = 4;
const MOST_PIECES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Directory(PathBuf),
    /// Whatever it holds when it is opened.
    File(PathBuf),
    /// Some or all of a relation's file.
    Pages {
        path: PathBuf,
        size: u64,
        range: Range<u64>,
    },
}

impl Piece {
    pub fn path(&self) -> &Path {
        match self {
            Self::Directory(path) | Self::File(path) | Self::Pages { path, .. } => path,
        }
    }

    pub fn range(&self) -> Range<u64> {
        if let Self::Pages { range, .. } = self { range.clone() } else { 0..u64::MAX }
    }
}

pub struct Slices<W> {
    entries: W,
    cut: u32,
    /// What the last slice had no room for: a path, its size and an offset.
    rest: Option<(PathBuf, u64, u64)>,
}

impl<W: Iterator<Item = io::Result<Entry>>> Slices<W> {
    pub fn new(entries: W) -> Self {
        Self { entries, cut: 0, rest: None }
    }

    /// It is empty at the end.
    pub fn next(&mut self) -> io::Result<Vec<Piece>> {
        let (mut pieces, mut room) = (Vec::new(), FIRST_BYTES << (self.cut / DOUBLES_AFTER).min(DOUBLINGS));
        self.cut += 1;
        while room > 0 && pieces.len() < MOST_PIECES {
            if let Some((path, size, from)) = self.rest.take() {
                let to = size.min(from + room.next_multiple_of(BLOCK_BYTES as u64));
                self.rest = (to < size).then(|| (path.clone(), size, to));
                room = room.saturating_sub(to - from);
                pieces.push(Piece::Pages { path, size, range: from..to });
                continue;
            }
            match self.entries.next().transpose()? {
                None => break,
                Some(Entry::Directory(path)) => pieces.push(Piece::Directory(path)),
                Some(Entry::File { path, size }) if RelationFile::at(&path).is_some() => {
                    self.rest = Some((path, size, 0));
                }
                Some(Entry::File { path, size }) => {
                    room = room.saturating_sub(size);
                    pieces.push(Piece::File(path));
                }
            }
        }
        Ok(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terabyte_is_cut_at_blocks_into_a_few_thousand_slices_that_leave_nothing_out() {
        let file = |path: String, size| Ok(Entry::File { path: path.into(), size });
        let relations = (0..1024).map(|segment| file(format!("base/5/10.{segment}"), 1 << 30));
        let mut slices = Slices::new([file("PG_VERSION".into(), 3)].into_iter().chain(relations));
        let slices: Vec<_> =
            std::iter::repeat_with(|| slices.next().unwrap()).take_while(|it| !it.is_empty()).collect();
        assert!((4000..5000).contains(&slices.len()), "{}", slices.len());
        let mut reached = 0;
        for piece in slices.iter().flatten().skip(1) {
            assert_eq!((piece.range().start, reached % BLOCK_BYTES as u64), (reached % (1 << 30), 0));
            reached += piece.range().end - piece.range().start;
        }
        assert_eq!(reached, 1 << 40);
    }
}
