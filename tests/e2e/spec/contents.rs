//! Roles, databases and extensions.

use super::*;

const ODD: &str = "O'Neil \"X\": \\ é/日本; --";
const PASSWORD: &str = " p'a\"s:s\\@/ wörd$$\n";

async fn has_event(cluster: &Cluster, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("an Event {reason} says {words:?}"), async || {
        let events = cluster.events(reason).await?;
        ensure!(events.iter().any(|message| message.contains(words)), "{events:?}");
        Ok(())
    })
    .await
}

/// Takes the superuser's login away and ends the agents' sessions, the primary's first. Status must say so.
async fn lock_agents_out(cluster: &Cluster, pods: &[String]) -> Result<()> {
    let mut sessions = Vec::new();
    for pod in pods {
        sessions.push(cluster.direct("superuser", pod).await?.connect().await?);
    }
    let agents = "FROM pg_stat_activity WHERE application_name = 'pgkeel'";
    let is_out =
        format!("SELECT NOT rolcanlogin AND NOT EXISTS (SELECT {agents}) FROM pg_roles WHERE oid = 10");
    eventually("the agents are locked out", async || {
        sessions[0].query("ALTER ROLE postgres NOLOGIN").await?;
        for session in &sessions {
            session.query(&format!("SELECT pg_terminate_backend(pid, 1000) {agents}")).await?;
            ensure!(session.value(&is_out).await? == "t");
        }
        Ok(())
    })
    .await?;
    let words = ["role \"postgres\" is not permitted to log in", "delete the primary's pod"];
    assert_eq!(says(cluster, "Available", &words).await?.reason, "LockedOut");
    assert_eq!(cluster.becomes("Stalled", true).await?.reason, "LockedOut");
    Ok(())
}

#[test]
fn what_sql_drops_comes_back_with_an_event_and_a_restart_ends_a_lockout() {
    Test::new("dropped").elections(1).run(async |t| {
        let shop = t.cluster("shop").ready().await?;
        let root = Endpoint { database: "template1".into(), ..shop.superuser().await? };
        root.query("DROP DATABASE app").await?;
        says(&shop, "Provisioned", &["database \"app\": it has been dropped"]).await?;
        root.query("DROP DATABASE postgres WITH (FORCE)").await?;
        for name in ["Database \"postgres\"", "Database \"app\""] {
            has_event(&shop, "DatabaseRecreated", name).await?;
        }
        shop.ready().await?;
        lets_in(&shop.app().await?).await?;

        lock_agents_out(&shop, &["shop-0".into()]).await?;
        t.delete(Kind::POD, "shop-0").await?;
        shop.ready().await?;
        lets_in(&shop.superuser().await?).await
    });
}

#[test]
#[ignore = "takes over a minute: make soak-repeats"]
fn a_role_that_is_removed_while_no_agent_can_work_is_locked_by_the_next_primary() {
    Test::new("lockout").elections(2).run(async |t| {
        let shop = t.cluster("shop").replicas(2).spec(json!({"roles": [{"name": "report"}]})).ready().await?;
        let before = shop.healthy().await?;
        shop.superuser()
            .await?
            .query("ALTER ROLE postgres NOLOGIN; ALTER ROLE pgkeel_replication NOLOGIN")
            .await?;
        has_event(&shop, "AccessRestored", "alter role pgkeel_replication login").await?;
        lets_in(&shop.direct("superuser", &shop.standbys().await?[0]).await?).await?;

        let pods: Vec<_> = [before.primary.clone()].into_iter().chain(shop.standbys().await?).collect();
        lock_agents_out(&shop, &pods).await?;
        shop.edit(json!({"roles": []})).await?;
        t.delete(Kind::POD, &before.primary).await?;
        shop.successor(before.term).await?;
        has_event(&shop, "RoleLocked", "\"report\"").await?;
        shop.ready().await?;
        let report = shop.direct("role-report", &shop.primary().await?).await?;
        assert!(refusal(&report).await?.contains("is not permitted to log in"));

        shop.edit(json!({"roles": [{"name": "report"}]})).await?;
        lets_in(&report).await
    });
}

#[test]
fn roles_databases_and_extensions_follow_the_spec_and_each_fails_alone() {
    Test::new("contents").run(async |t| {
        let longest = format!("{}Z", "é".repeat(31));
        put_secret(t, "odd", json!({"password": PASSWORD})).await?;
        let odd = json!({"name": ODD, "passwordSecretRef": {"name": "odd"}});
        let mut mighty = odd.clone();
        json_patch::merge(&mut mighty, &json!({"createdb": true, "createrole": true, "replication": true,
            "bypassrls": true, "connectionLimit": 7, "memberOf": ["absent", "Staff", "pg_read_all_data"]}));
        let staff = json!({"name": "Staff", "login": false, "inherit": false, "superuser": true});
        let spec = json!({
            "roles": [mighty, staff, {"name": longest}],
            "databases": [
                {"name": "orphan", "owner": "absent"},
                {"name": ODD, "owner": ODD, "extensions": [
                    {"name": "nosuch"}, {"name": "earthdistance"}, {"name": "pg_trgm", "version": "1.5"},
                ]},
                {"name": longest, "owner": longest},
                {"name": "app", "extensions": [{"name": "uuid-ossp", "schema": ODD}]},
            ],
        });
        let shop = t.cluster("shop").spec(spec).create().await?;
        let faults = ["a member of \"absent\"", "database \"orphan\"", "extension \"nosuch\""];
        says(&shop, "Provisioned", &faults).await?;
        let ready = says(&shop, "Ready", &["\"absent\""]).await?;
        assert!(ready.reason.ends_with("Failed"), "{ready:?}");

        // Everything else is in place.
        let (app, root) = (shop.app().await?, shop.superuser().await?);
        let own = Endpoint { user: ODD.into(), password: PASSWORD.into(), database: ODD.into(), ..app.clone() };
        lets_in(&own).await?;
        let attributes = "SELECT concat(rolcanlogin, rolsuper, rolcreatedb, rolcreaterole, rolinherit, rolreplication, \
            rolbypassrls, rolconnlimit) FROM pg_roles WHERE rolname =";
        let groups = "SELECT string_agg(pg_get_userbyid(roleid), ' ' ORDER BY pg_get_userbyid(roleid)) \
            FROM pg_auth_members WHERE pg_get_userbyid(member) = current_user";
        let extensions = "SELECT string_agg(concat(extname, ':', extnamespace::regnamespace), ' ' ORDER BY extname) \
            FROM pg_extension WHERE extname <> 'plpgsql'";
        let version = "SELECT extversion FROM pg_extension WHERE extname = 'pg_trgm'";
        let owner = "SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = current_database()";
        assert_eq!(own.value(&format!("{attributes} current_user")).await?, "tfttttt7");
        assert_eq!(own.value(&format!("{attributes} 'Staff'")).await?, "ftfffff-1");
        assert_eq!(own.value(groups).await?, "Staff pg_read_all_data");
        assert_eq!(own.value(extensions).await?, "cube:public earthdistance:public pg_trgm:public");
        assert_eq!((own.value(version).await?, own.value(owner).await?), ("1.5".into(), ODD.into()));
        app.value(&format!("SELECT \"{}\".uuid_nil()", ODD.replace('"', "\"\""))).await?;
        let secrets = t.list(Kind::SECRET, "pgkeel.dev/cluster").await?;
        let generated: Vec<_> =
            secrets.iter().filter_map(|it| text(&it["metadata"]["name"]).strip_prefix("shop-role-")).collect();
        assert_eq!(generated.len(), 1, "{generated:?}");
        let uri = shop.secret(&format!("role-{}", generated[0]), "uri").await?;
        let both = "SELECT current_user, current_database()";
        assert_eq!(shop.exec("shop-0", &["psql", &uri, "-Atc", both]).await?, format!("{longest}|{longest}"));

        // The failures are tried again, with no write to the API.
        let attempts = async || {
            let log = t.kubectl(&["logs", "shop-0"]).await?;
            anyhow::Ok(log.lines().filter(|line| line.contains("ERROR:") && line.contains("nosuch")).count())
        };
        let (quiet, before) = (Quiet::from_now(t).await?, attempts().await?);
        eventually("two more attempts are made", async || {
            ensure!(attempts().await? >= before + 2);
            Ok(())
        })
        .await?;
        quiet.check().await?;
        root.query("CREATE ROLE absent").await?;
        eventually("only the extension still fails", async || {
            let found = shop.condition("Provisioned").await?;
            ensure!(found.reason == "ExtensionFailed" && !found.message.contains("absent"), "{found:?}");
            Ok(())
        })
        .await?;
        assert_eq!(Endpoint { database: "orphan".into(), ..root.clone() }.value(owner).await?, "absent");

        // What leaves the spec is taken from a role, and nothing is dropped.
        own.query("CREATE TABLE kept AS SELECT 1").await?;
        root.query(&format!("GRANT pg_monitor TO \"{}\"", ODD.replace('"', "\"\""))).await?;
        let started = shop.lives().await?;
        let trigrams = json!({"name": "pg_trgm", "version": "1.6", "schema": "search"});
        shop.edit(json!({"roles": [odd], "databases": [{"name": ODD, "owner": "app", "extensions": [trigrams]}]}))
            .await?;
        shop.ready().await?;
        assert_eq!(own.value(&format!("{attributes} current_user")).await?, "tffftff-1");
        assert_eq!(own.value(groups).await?, "pg_monitor");
        assert_eq!(own.value(extensions).await?, "cube:public earthdistance:public pg_trgm:search");
        assert_eq!((own.value(version).await?, own.value(owner).await?), ("1.6".into(), "app".into()));
        assert_eq!(own.value("TABLE kept").await?, "1");
        let locked = shop.exec("shop-0", &["psql", &uri, "-Atc", both]).await.unwrap_err();
        assert!(format!("{locked:#}").contains("is not permitted to log in"), "{locked:#}");
        has_event(&shop, "RoleLocked", &longest).await?;
        assert_eq!(shop.lives().await?, started);

        root.query("ALTER SCHEMA pgkeel OWNER TO app").await?;
        shop.edit(json!({"roles": [{"name": "Staff", "login": false, "memberOf": ["app"]}]})).await?;
        says(&shop, "Provisioned", &["the schema pgkeel in the database postgres is not a superuser's"]).await?;
        Ok(())
    });
}
