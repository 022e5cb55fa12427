//! `make demo`: creates the example cluster on the lab, uses it, switches over under pgbench, and kills its primary's node under writes.

use std::time::Instant;

use pgkeel_tests::{
    cluster::Cluster,
    lab::{self, lab},
    prelude::*,
};

const EXAMPLE: &str = include_str!("../../examples/shop.yaml");

const NEXT: &str = r#"
The lab is still running. Things to try:

  alias k='tests/lab/lab exec kubectl'
  k pgkeel status shop                    # the instances, with their lag and disk use
  k pgkeel psql shop -- app               # a superuser session
  k pgkeel switchover shop                # another primary, with nothing lost
  k pgkeel logs shop --tail 5             # every instance's log, merged
  k describe pgc shop                     # its conditions, and an Event for each election
  k scale pgc shop --replicas 4           # one more standby
  k patch pgc shop --type merge -p '{"spec":{"storage":{"size":"1Gi"}}}'   # refused, with the reason
  tests/lab/lab cut n1                    # unplug a node; `heal` plugs it back
  make down                               # remove it all"#;

#[tokio::main]
async fn main() -> Result<()> {
    settings()?.lab()?;
    let shop = Cluster::named(&Namespace::existing("default").await?, "shop");
    create(&shop).await?;
    write_and_read(&shop).await?;
    switch_over(&shop).await?;
    let failed_over = fail_over(&shop).await;
    if failed_over.is_err() {
        lab::restore().await?;
    }
    failed_over?;
    println!("{NEXT}");
    Ok(())
}

fn step(title: &str) {
    println!("\n==> {title}");
}

async fn show(shop: &Cluster) -> Result<()> {
    println!("\n$ kubectl pgkeel status shop\n{}", shop.namespace.plugin(&["status", "shop"]).await?);
    Ok(())
}

async fn create(shop: &Cluster) -> Result<()> {
    step("Applying examples/shop.yaml");
    let applied = shop.namespace.try_kubectl(&["apply", "--filename", "-"], EXAMPLE).await?;
    print!("{}", applied.stderr);
    println!("{}", applied.ok()?);
    println!("cpu: 0.5 is stored as {}", shop.get().await?["spec"]["resources"]["requests"]["cpu"]);

    step("Waiting until it is Ready");
    let (started, mut said) = (Instant::now(), String::new());
    eventually("shop is Ready", async || {
        let ready = shop.condition("Ready").await?;
        if ready.message != said {
            println!("{:>5.1} s  {}: {}", started.elapsed().as_secs_f64(), ready.reason, ready.message);
            said.clone_from(&ready.message);
        }
        ensure!(ready.holds, "{ready:?}");
        Ok(())
    })
    .await?;
    shop.healthy().await?;
    show(shop).await
}

async fn write_and_read(shop: &Cluster) -> Result<()> {
    step("Writing through the Service shop, and reading through shop-replica");
    let (primary, replica) = (shop.app().await?, shop.replica().await?);
    primary.query("create table if not exists orders (id serial primary key, item text)").await?;
    let id = primary.value("insert into orders (item) values ('anchor') returning id").await?;
    println!("wrote order {id}, over TLS with the Secret shop-app");
    let select = format!("select item from orders where id = {id} and pg_is_in_recovery()");
    let item = eventually("a standby has the row", async || replica.value(&select).await).await?;
    println!("a standby says that order {id} is: {item}");
    Ok(())
}

async fn switch_over(shop: &Cluster) -> Result<()> {
    const CLIENTS: usize = 8;
    step("Adding a pooler, and switching over under pgbench, which never retries");
    shop.edit_and_wait(json!({"pooler": {"mode": "Transaction"}})).await?;
    let (before, direct) = (shop.healthy().await?, shop.app().await?);
    direct.pgbench(&["--initialize", "--quiet"]).await?;
    let bench = async |endpoint: Endpoint| {
        let clients = format!("--client={CLIENTS}");
        let args = ["--no-vacuum", "--builtin=simple-update", "--rate=100", "--time=10", &clients];
        let output = endpoint.client("pgbench", &args).await?.output().await?;
        let report = String::from_utf8_lossy(&output.stdout);
        let done =
            report.lines().find_map(|line| line.strip_prefix("number of transactions actually processed: "));
        let errors = String::from_utf8_lossy(&output.stderr).matches("error: client ").count();
        anyhow::Ok((done.context("pgbench gave no report")?.to_owned(), errors))
    };
    let switch = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        shop.switch_to(&before.standbys[0]).await
    };
    let (pooled, plain, after) =
        tokio::try_join!(bench(shop.pooler().await?), bench(direct.clone()), switch)?;
    println!("new primary:         {}", after.primary);
    println!("through shop-pooler: {} errors in {} transactions", pooled.1, pooled.0);
    println!("through shop:        {} errors, each of which ended one of {CLIENTS} clients", plain.1);
    ensure!(pooled.1 == 0, "the pooler's clients had errors");
    Ok(())
}

async fn fail_over(shop: &Cluster) -> Result<()> {
    let before = shop.healthy().await?;
    let node = shop.node_of(&before.primary).await?;
    step(&format!("Killing {node}, the node of the primary {}, while a client writes", before.primary));
    let ledger = shop.ledger().await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let killed = Instant::now();
    lab(&["kill", &node]).await?;
    let tally = ledger.tally().await?;
    println!("new primary:            {}", shop.successor(before.term).await?);
    println!("longest gap in commits: {:.2} s", ledger.longest_gap_since(killed).as_secs_f64());
    println!("rows lost:              {} of {} acknowledged", tally.lost.len(), tally.acknowledged);
    tally.whole()?;

    step(&format!("Starting {node} again"));
    lab(&["start", &node]).await?;
    let after = shop.recovers(ledger).await?;
    println!("{} is a standby now, and all instances have the same rows", before.primary);
    println!("Event: {}", shop.election(&after.primary, after.term).await?.1);
    show(shop).await
}
