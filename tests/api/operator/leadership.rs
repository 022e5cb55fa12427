//! Of two replicas, one leads.

use pgkeel_tests::{installation::OPERATOR, prelude::*, process::Signal};

use crate::hibernates;

async fn leader() -> Result<String> {
    let system = installation::namespace().await?;
    eventually("an operator leads", async || {
        let holder = system.get(Kind::LEASE, OPERATOR).await?["spec"]["holderIdentity"].take();
        Ok(holder.as_str().context("nobody holds the Lease")?.to_owned())
    })
    .await
}

#[test]
fn another_replica_takes_over_from_a_leader_that_is_replaced_or_hangs() {
    Test::new("lease").run_on_own_plane(async |t, plane| {
        plane.install(&[]).await?;
        let replaced = leader().await?;
        plane.restart(OPERATOR).await?;
        let first = leader().await?;
        assert_ne!(first, replaced);

        let mut process = plane.take_replica(&first)?.process;
        process.signal(Signal::STOP)?;
        hibernates(&t.cluster("shop").replicas(0).create().await?).await?;
        process.signal(Signal::CONT)?;
        assert_ne!(leader().await?, first);
        assert!(!process.exit().await?.success());
        assert!(process.log().contains("lost the Lease"), "{}", process.log());
        Ok(())
    });
}
