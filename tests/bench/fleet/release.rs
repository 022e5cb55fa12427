//! One operator and one webhook, on a control plane of the benchmark's own.

use std::fs;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use pgkeel_tests::{
    installation::{NAMESPACE, OPERATOR, WEBHOOK},
    plane::{Daemon, Plane},
    prelude::*,
};

pub struct Release {
    pub client: Client,
    pub plane: Plane,
}

impl Release {
    pub async fn start() -> Result<Self> {
        let mut plane = Plane::start().await?;
        plane.apply_chart(&[])?;
        plane.scale(WEBHOOK, 1).await?;
        plane.scale(OPERATOR, 1).await?;
        Ok(Self { client: plane.client().await?, plane })
    }

    pub fn operator(&self) -> Result<&Daemon> {
        Ok(&self.plane.replicas(OPERATOR).first().context("no operator runs")?.process)
    }

    pub fn webhook(&self) -> Result<&Daemon> {
        Ok(&self.plane.replicas(WEBHOOK).first().context("no webhook runs")?.process)
    }

    /// Returns as soon as the new process leads.
    pub async fn restart_operator(&mut self) -> Result<()> {
        self.plane.scale(OPERATOR, 0).await?;
        let identity = &self.plane.add_replica(OPERATOR)?.name;
        let leases = Api::<Lease>::namespaced(self.client.clone(), NAMESPACE);
        eventually("the new operator leads", async || {
            let holder = leases.get(OPERATOR).await?.spec.and_then(|spec| spec.holder_identity);
            ensure!(holder.as_ref() == Some(identity), "{holder:?} holds the Lease");
            Ok(())
        })
        .await
    }

    /// How many writes the operator has sent, by the audit log. Those that failed or changed nothing count too.
    pub fn writes(&self) -> Result<usize> {
        let user = format!(r#""username":"system:serviceaccount:{NAMESPACE}:{OPERATOR}""#);
        Ok(fs::read_to_string(self.plane.audit_log())?.lines().filter(|line| line.contains(&user)).count())
    }
}
