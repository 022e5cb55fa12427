//! A backlog of WAL, which several workers send side by side.

use std::collections::BTreeMap;

use pgkeel_tests::link::LinkState;

use super::*;

const SEGMENTS: u32 = 12;

/// The archive's segments, by their number.
async fn segments(bucket: &Bucket) -> Result<BTreeMap<u64, String>> {
    let numbered = |path: String| {
        let name = path.split_once("/wal/")?.1.strip_suffix(".zst").filter(|name| name.len() == 24)?;
        Some((u64::from_str_radix(&name[8..], 16).ok()?, path))
    };
    Ok(bucket.list().await?.into_iter().filter_map(numbered).collect())
}

/// Watches until the archive has reached `last`, and fails if a segment appears before its predecessor.
async fn grows_in_order(bucket: &Bucket, last: u64) -> Result<()> {
    let goal = format!("segment {last} is archived");
    let watch = eventually(&goal, async || {
        // A listing is no snapshot, so what one shows must have its predecessors in the next.
        let (first, second) = (segments(bucket).await?, segments(bucket).await?);
        let (from, to) = first.keys().next().zip(first.keys().next_back()).context("it is empty")?;
        let gap = (*from..*to).find(|number| !second.contains_key(number));
        ensure!(gap.is_some() || *to >= last, "it has reached {to}");
        Ok(gap)
    });
    watch.await?.map_or(Ok(()), |gap| bail!("a segment has overtaken segment {gap}"))
}

#[test]
fn a_backlog_is_sent_side_by_side_and_appears_in_order_across_a_failover() {
    Test::new("backlog").elections(1).run(async |t| {
        let (bucket, link) = Bucket::over_link(t).await?;
        let workers = json!({"backup": {"parallelism": 4}});
        let shop = archiving(t, "shop", bucket.repository()).replicas(2).spec(workers).ready().await?;
        shop.becomes("Archiving", true).await?;
        let (before, admin) = (shop.healthy().await?, shop.superuser().await?.connect().await?);
        shop.archives_all().await?;
        let start = segments(&bucket).await?.into_keys().next_back().context("nothing is archived")?;

        link.set(LinkState::Down);
        for number in 1..=SEGMENTS {
            // Every third one takes seconds, so the two after it are there first.
            let hashes = if number % 3 == 1 { 15_000 } else { 1 };
            let noise =
                format!("SELECT string_agg(sha256(int4send(n)), '') FROM generate_series(1, {hashes}) n");
            admin.query(&format!("SELECT pg_logical_emit_message(false, 'noise', ({noise}))")).await?;
            note(&shop, number).await?;
            admin.query("SELECT pg_switch_wal()").await?;
        }
        link.set(LinkState::Throttled { bytes_per_second: 250_000 });
        grows_in_order(&bucket, start + 3).await?;
        let end = start + u64::from(SEGMENTS);
        ensure!(!segments(&bucket).await?.contains_key(&end), "the backlog is gone before the failover");
        t.delete(Kind::POD, &before.primary).await?;
        tokio::try_join!(grows_in_order(&bucket, end), shop.successor(before.term))?;

        let mut sent_ahead = 0;
        for path in segments(&bucket).await?.values() {
            sent_ahead += u32::from(bucket.came_in_parts(path).await?);
        }
        ensure!(sent_ahead >= SEGMENTS / 2, "only {sent_ahead} segments were sent ahead");
        link.set(LinkState::Up);
        shop.archives_all().await?;
        let copy = restoring(t, "copy", json!({"repository": bucket.repository()})).create().await?;
        holds(&copy, "1 2 3 4 5 6 7 8 9 10 11 12").await
    });
}
