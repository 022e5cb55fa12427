//! A side that is busy for long is not taken for stalled.

use std::{fs, path::Path};

use tokio::{
    io::duplex,
    time::{Instant, sleep},
};

use super::{
    frames::{Frame, split},
    send::Held,
    *,
};

const PAUSE: Duration = Duration::from_millis(50);

#[tokio::test]
async fn the_source_is_heard_while_the_receiver_lists_files_that_are_gone() {
    let (ours, theirs) = duplex(1 << 16);
    let ((mut hears, mut lists), (mut input, mut output)) = (split(ours), split(theirs));
    let list_slowly = async {
        lists.send(Frame::File(Path::new("base/5/dropped"))).await.unwrap();
        loop {
            lists.send_now(Frame::Hashes(&[[0; 16]])).await.unwrap();
            sleep(PAUSE).await;
        }
    };
    let mut held = Held::new(&mut input);
    tokio::select! {
        heard = hears.next() => assert_eq!(heard.unwrap(), Frame::Remove(Path::new("base/5/dropped"))),
        ended = held.go_to(None, &mut output) => panic!("{ended:?}"),
        () = list_slowly => {}
    }
}

/// It has nothing, and says only that it is alive until the timeout has passed.
struct BusySource;

impl Connect for BusySource {
    async fn connect(&self) -> anyhow::Result<impl AsyncRead + AsyncWrite> {
        let (ours, theirs) = duplex(1 << 10);
        tokio::spawn(async {
            let ((mut input, mut output), began) = (split(theirs), Instant::now());
            output.send_now(Frame::Alive).await?;
            input.json::<Request>().await?;
            while began.elapsed() < STALL_TIMEOUT + Duration::from_secs(5) {
                output.send_now(Frame::Alive).await?;
                sleep(PAUSE).await;
            }
            Held::new(&mut input).go_to(None, &mut output).await?;
            output.send_now(Frame::End).await
        });
        Ok(ours)
    }
}

#[tokio::test]
#[ignore = "takes minutes: make soak-repository"]
async fn the_receiver_waits_while_a_busy_source_leaves_its_hashes_unread() {
    let data = tempfile::tempdir().unwrap();
    fs::write(data.path().join("table"), vec![1; 4 << 20]).unwrap();
    let receiver = Receiver { source: BusySource, needs_primary: true, slot_of: None };
    receiver.copy(data.path(), drop).await.unwrap();
    assert!(!data.path().join("table").exists());
}
