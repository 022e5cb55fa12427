//! Hands the last WAL of a standby's old copy on to the one that replaces it.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use crate::{postgres::layout::wal::is_segment, volume};

/// The old copy has streamed on after the new one ended, and its slot holds WAL only from there.
pub fn carry_wal(old: &Path, new: &Path) -> io::Result<()> {
    let segments = |directory: &Path| -> io::Result<Vec<_>> {
        let names =
            fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.into_iter().filter(|name| name.to_str().is_some_and(is_segment)).collect())
    };
    let Some(last) = segments(new)?.into_iter().max() else { return Ok(()) };
    // An old copy that was behind has nothing to add.
    if !old.join(&last).try_exists()? || !continues(&old.join(&last), &new.join(&last))? {
        return Ok(());
    }
    for name in segments(old)?.into_iter().filter(|name| *name >= last) {
        fs::rename(old.join(&name), new.join(&name))?;
    }
    volume::sync(new)
}

/// Whether `longer` begins with all that was written to `shorter`, whose rest is zeros.
fn continues(longer: &Path, shorter: &Path) -> io::Result<bool> {
    let (mut longer, mut shorter) = (fs::File::open(longer)?, fs::File::open(shorter)?);
    let (mut theirs, mut ours, mut has_ended) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    for _ in 0..shorter.metadata()?.len() >> 16 {
        longer.read_exact(&mut theirs)?;
        shorter.read_exact(&mut ours)?;
        let same = if has_ended { 0 } else { ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count() };
        has_ended |= same < ours.len();
        if ours[same..].iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_copys_later_wal_is_kept_only_if_it_continues_the_new_ones() {
        let kept = |old_last: &[u8]| {
            let (old, new) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let name = |number: u8| format!("0000000200000000000000{number:02X}");
            let write = |directory: &Path, number, start: &[u8]| {
                let mut bytes = start.to_vec();
                bytes.resize(1 << 20, 0);
                fs::write(directory.join(name(number)), bytes).unwrap();
            };
            write(new.path(), 4, b"new");
            write(new.path(), 5, b"a\0b");
            write(old.path(), 4, b"old");
            write(old.path(), 5, old_last);
            write(old.path(), 6, b"later");
            carry_wal(old.path(), new.path()).unwrap();
            [4, 5, 6].map(|number| {
                let text = fs::read_to_string(new.path().join(name(number))).unwrap_or_default();
                text.trim_end_matches('\0').to_owned()
            })
        };
        assert_eq!(kept(b"a\0bc"), ["new", "a\0bc", "later"]);
        assert_eq!(kept(b"a"), ["new", "a\0b", ""]);
    }
}
