//! A dropped table comes back: in another namespace, and in place. The repository is encrypted.

use age::{pq::Identity, secrecy::ExposeSecret};

use super::*;

const KEY: &str = "backup-key";

fn new_key() -> Value {
    let identity = Identity::generate().to_string();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": KEY},
        "stringData": {"identity": identity.expose_secret()}})
}

#[test]
fn a_dropped_table_comes_back_with_no_key_on_the_users_machine() {
    Test::new("recovery").elections(2).run(async |t| {
        let mut repository = Bucket::plain(t).await?.repository();
        repository["encryption"] = json!({"keySecretRef": {"name": KEY}});
        t.apply(new_key()).await?;
        let backup = json!({"repository": repository, "verify": false, "archiveTimeoutSeconds": 2});
        let shop = t.cluster("shop").spec(json!({"backup": backup})).ready().await?;
        let (user, first) = (User::install(t).await?, shop.scheduled("first", "Physical").await?);
        let parent = first.completes().await?.id;

        user.does("psql shop -- app -c 'create table orders as select generate_series(1, 5000) id'").await?;
        user.does("backup shop --name hourly --method incremental").await?;
        let time = shop.superuser().await?.value("select now()").await?;
        user.does("psql shop -- app -c 'drop table orders'").await?;
        let listed = user.json("backups shop").await?["archives"][0]["backups"].take();
        assert_eq!([&listed[0]["id"], &listed[1]["parent"]], [&json!(parent); 2]);
        assert_eq!([&listed[1]["method"], &listed[1]["problem"]], [&json!("Incremental"), &Value::Null]);

        let restore = format!("restore copy --backup hourly --target-time '{time}'");
        Test::new("drill").lane(async |drill| elsewhere(&user, drill, &restore).await).await?;
        in_place(&user, t, &time).await
    });
}

async fn in_place(user: &User, t: &Namespace, time: &str) -> Result<()> {
    let restore = format!("restore shop --in-place --target-time '{time}'");
    user.is_refused("restore shop --in-place --target-lsn 1 --yes", "spec.restore.targetLsn").await?;
    user.is_refused(&restore, "Pass --yes").await?;
    has(&user.does(&format!("{restore} --dry-run")).await?, &["kind: PgOperation", "acceptDataLoss: true"])?;
    assert_eq!(t.list(Kind::OPERATION, "").await?.len(), 0);

    user.does("psql shop -- app -c 'create table later ()'").await?;
    let tables = "psql shop -- app -Atc \"select tablename from pg_tables where schemaname = 'public'\"";
    let screen = user.at_terminal(&typed(&restore), "y\n").await?.ok()?;
    has(&screen, &["will be lost from every database", "[y/N]"])?;
    assert_eq!(user.does(tables).await?, "orders");
    assert_eq!(user.does(&format!("psql shop {ORDERS}")).await?, "5000");
    has(&user.does("backups shop").await?, &[", earlier)", "hourly", ", current)"])?;

    let undo = screen.lines().find_map(|line| line.trim().split_once("To undo it, run: "));
    user.shell(&format!("{} --yes", undo.context("it does not say how to undo it")?.1), "").await?.ok()?;
    assert_eq!(user.does(tables).await?, "later");
    Ok(())
}

async fn elsewhere(user: &User, drill: &Namespace, restore: &str) -> Result<()> {
    let restore = format!("{restore} --to-namespace {}", drill.name());
    let secrets = async || drill.kubectl(&["get", "secrets", "--output=name"]).await;
    user.is_refused(&format!("{restore} --size 1Mi"), "spec.storage.size").await?;
    assert_eq!(secrets().await?, "");

    drill.apply(new_key()).await?;
    let theirs = drill.get(Kind::SECRET, KEY).await?;
    user.is_refused(&restore, &format!("Secret {KEY} in {} differs", drill.name())).await?;
    assert_eq!((drill.get(Kind::SECRET, KEY).await?, secrets().await?), (theirs, format!("secret/{KEY}")));
    drill.delete(Kind::SECRET, KEY).await?;

    let restored = user.attempt(&restore).await?;
    has(&restored.stderr, &["secret/s3 copied", &format!("secret/{KEY} copied")])?;
    restored.ok()?;
    let psql = format!("kubectl pgkeel -n {} psql copy {ORDERS}", drill.name());
    assert_eq!(user.shell(&psql, "").await?.ok()?, "5000");
    Ok(())
}
