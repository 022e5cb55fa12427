//! Power cuts in a row, under writers. Every copy must come back by recovery or by a rewind.

use std::time::Instant;

use futures::future::try_join_all;
use pgkeel_tests::{
    lab::{NODES, lab},
    prelude::*,
};
use tokio::time::sleep;

use crate::{
    dice::Dice,
    inject::Timeline,
    rounds::{CLUSTERS, Size, Subject},
};

pub async fn run(t: &Namespace, seed: u64, count: usize, timeline: &Timeline) -> Result<()> {
    let mut subjects =
        try_join_all(CLUSTERS[..3].iter().map(|&cluster| Subject::create(t, cluster, Size::default())))
            .await?;
    let (mut dice, started) = (Dice(seed), Instant::now());
    for cut in 1..=count {
        try_join_all(subjects.iter_mut().map(Subject::begin_round)).await?;
        let target = &subjects[cut % subjects.len()].cluster;
        let node = target.node_of(&target.primary().await?).await?;
        // When every node goes, only what was synced can bring a commit back.
        let nodes = if cut % 4 == 0 { NODES.to_vec() } else { vec![node.as_str()] };
        let everywhere = async |verb| {
            timeline.note(format_args!("{verb} {nodes:?}"));
            try_join_all(nodes.iter().map(async |node| lab(&[verb, node]).await)).await
        };
        sleep(dice.millis(0, 2000)).await;
        everywhere("powercut").await?;
        sleep(dice.millis(500, 8000)).await;
        everywhere("start").await?;

        let back = Instant::now();
        try_join_all(subjects.iter().map(|subject| subject.end_round(timeline))).await?;
        println!(
            "{:>5.0?}  cut {cut}, of {nodes:?}; all healed after {:.1?}",
            started.elapsed(),
            back.elapsed()
        );
    }
    try_join_all(subjects.iter().map(Subject::finish)).await.map(drop)
}
