//! Of two replicas, one leads.

use pgkeel_tests::{installation::OPERATOR, operator::lease_holder, prelude::*, process::Signal};

use crate::hibernates;

#[test]
fn another_replica_takes_over_from_a_leader_that_is_replaced_or_hangs() {
    Test::new("lease").run_on_own_plane(async |t, plane| {
        plane.install(&[]).await?;
        let replaced = lease_holder().await?;
        plane.restart(OPERATOR).await?;
        let first = lease_holder().await?;
        assert_ne!(first, replaced);

        let mut process = plane.take_replica(&first)?.process;
        process.signal(Signal::STOP)?;
        hibernates(&t.cluster("shop").replicas(0).create().await?).await?;
        process.signal(Signal::CONT)?;
        assert_ne!(lease_holder().await?, first);
        assert!(!process.exit().await?.success());
        assert!(process.log().contains("lost the Lease"), "{}", process.log());
        Ok(())
    });
}
