//! Roles, databases and extensions.

use super::*;

const ODD: &str = "O'Neil \"X\": \\ é/日本; --";
const PASSWORD: &str = " p'a\"s:s\\@/ wörd$$\n";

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
        assert_eq!(shop.exec("shop-0", &["psql", &uri, "-Atc", both]).await?, format!("{longest}|{longest}"));
        assert_eq!(shop.lives().await?, started);

        root.query("ALTER SCHEMA pgkeel OWNER TO app").await?;
        shop.edit(json!({"roles": [{"name": "Staff", "login": false, "memberOf": ["app"]}]})).await?;
        says(&shop, "Provisioned", &["the schema pgkeel in the database postgres is not a superuser's"]).await?;
        Ok(())
    });
}
