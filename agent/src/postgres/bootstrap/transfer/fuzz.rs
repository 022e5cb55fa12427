//! Feeds damaged frames to both sides. `make fuzz` sets `PROPTEST_CASES`.

use std::{fs, io::Cursor, path::Path};

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::TestRunner};
use tokio::io::{join, sink};

use super::{
    frames::{Frame, split},
    receive::write_files,
    send::Held,
};

async fn encode(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let (_, mut output) = split(join(&b""[..], &mut bytes));
    for &frame in frames {
        output.send_now(frame).await.unwrap();
    }
    drop(output);
    bytes
}

/// Says whether the receiver, and the source, took the bytes to their end.
async fn feed(bytes: &[u8]) -> (bool, bool) {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("data");
    fs::create_dir(&data).unwrap();
    let (mut input, _) = split(join(Cursor::new(bytes), sink()));
    let received = write_files(&data, &mut input, drop).await.is_ok();
    assert!(data.is_dir() && fs::read_dir(&root).unwrap().count() == 1);
    let (mut input, mut output) = split(join(Cursor::new(bytes), sink()));
    (received, Held::new(&mut input).go_to(None, &mut output).await.is_ok())
}

#[test]
fn no_frame_panics_or_reaches_outside_pgdata() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (dir, file) = (Frame::Directory(Path::new("ab")), Frame::File(Path::new("ab/cd")));
    let (write, remove) = (Frame::Write(b"page"), Frame::Remove(Path::new("ef/g")));
    let valid = [
        &[Frame::Alive, dir, remove, file, Frame::Keep(9), write, Frame::Close, Frame::End][..],
        &[dir, file, Frame::Hashes(&[[1; 16]; 2]), Frame::End],
        &[Frame::Failed(br#"{"damaged":"block 1"}"#)],
    ]
    .map(|frames| runtime.block_on(encode(frames)));
    let fed = valid.each_ref().map(|bytes| runtime.block_on(feed(bytes)));
    assert_eq!(fed, [(true, false), (false, true), (false, false)]);
    for outside in ["../x", "a/../../x", "..", ".", ""] {
        let bytes = runtime.block_on(encode(&[Frame::Directory(outside.as_ref()), Frame::End]));
        assert_eq!(runtime.block_on(feed(&bytes)), (false, false), "{outside}");
    }

    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\0\x01\x04.adefhjkrwx"[..])];
    let edits = (0..valid.len(), vec((any::<Index>(), byte, any::<bool>()), 1..4));
    let run = TestRunner::default().run(&edits, |(which, edits)| {
        let mut bytes = valid[which].clone();
        for (at, byte, inserts) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..at + usize::from(!inserts), [byte]);
        }
        runtime.block_on(feed(&bytes));
        Ok(())
    });
    run.unwrap();
}
