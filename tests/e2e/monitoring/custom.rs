//! `spec.monitoring.queries`, from the spec to Prometheus.

use super::{truth::Watched, *};

fn open_orders() -> Value {
    let sql = "select region, count(*) as value from orders where state = 'open' group by region";
    json!({"name": "open_orders", "database": "app", "sql": sql})
}

pub async fn the_manuals_query_is_served(watched: &Watched<'_>) -> Result<()> {
    let Watched { prometheus, cluster, .. } = watched;
    let app = cluster.app().await?.connect().await?;
    app.query("create table orders (region, state) as values ('north', 'open'), ('north', 'open'), ('north', 'paid')")
        .await?;
    cluster.edit(json!({"monitoring": {"queries": [open_orders()]}})).await?;
    prometheus.sees(&watched.on_primary("custom_query_error", r#"sqlstate="42501""#)).await?;
    app.query("GRANT SELECT ON orders TO pgkeel_monitor").await?;

    let series = watched.series("query_open_orders", r#"region="north""#);
    prometheus.agrees(&format!("sum({series})"), 4.0).await?;
    prometheus.agrees(&format!("{series} and on (namespace, pod) pgkeel_in_recovery == 0"), 2.0).await
}

pub async fn a_bad_query_fails_alone(watched: &Watched<'_>) -> Result<()> {
    let Watched { prometheus, cluster, roles } = watched;
    let odd = json!({"name": "odd", "sql": r#"select E'a"} 1\n\\é' as text, 'infinity'::float as value"#});
    let slow = json!({"name": "slow", "sql": "select 1 as value from pg_sleep(600)"});
    cluster.edit(json!({"monitoring": {"queries": [slow, odd, open_orders()]}})).await?;
    prometheus.sees(&watched.on_primary("custom_query_error", r#"query="slow",reason="Timeout""#)).await?;
    prometheus.sees(&watched.on_primary("query_odd", r#"text="a\"} 1\n\\é""#)).await?;
    prometheus.agrees(&watched.on_primary("query_open_orders", ""), 2.0).await?;
    let log = cluster.namespace.kubectl(&["logs", &roles.primary, "--container=postgres"]).await?;
    ensure!(
        log.contains(
            r#""query":"open_orders","reason":"Error","error":"permission denied for table orders""#
        )
    );

    cluster.edit(json!({"monitoring": null})).await?;
    prometheus.sees(&format!("absent({})", watched.series("custom_query_up", ""))).await.map(drop)
}
