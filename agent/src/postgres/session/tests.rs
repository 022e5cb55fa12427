use super::{testing::TestServer, *};

const SETTINGS: &str = "select concat(name, '=', setting) from pg_settings where name <> 'application_name' \
    union all select concat('user=', current_user) order by 1";

/// Gives the superuser, and every role, a default other than the server's for each setting that can have one.
const SET_EVERYTHING: &str = "do $$ declare s record; v text; begin \
    for s in select name, case vartype \
            when 'bool' then array[(not setting::bool)::text] \
            when 'enum' then array_remove(enumvals, setting) \
            when 'string' then array['absent', 'app', 'German', 'LATIN1', 'POSIX', 'India', 'view', 'heap', \
                'Asia/Tokyo', 'pg_catalog.french'] \
            else array_remove(array['1', min_val, max_val], setting) end as candidates \
        from pg_settings where context in ('user', 'superuser') \
        union all select 'role', array['app'] union all select 'session_authorization', array['app'] loop \
        foreach v in array s.candidates loop begin \
            execute format('alter role all set %s = %L', s.name, v); \
            execute format('alter role postgres in database postgres set %s = %L', s.name, v); \
            exit; \
        exception when others then null; end; end loop; \
    end loop; end $$";

async fn no_default_reaches_us(major: u32) {
    let server = TestServer::new(major, "shared_preload_libraries = pg_stat_statements\nwork_mem = 5MB\n");
    let (endpoint, user) = (&server.endpoint, server.log_in("postgres", "postgres").await.unwrap());
    user.run("create role app login; create table t as select '日本' as word").await.unwrap();
    let before = endpoint.open().await.unwrap().texts(SETTINGS).await.unwrap();
    let earlier_options = endpoint.open().await.unwrap().options().await.unwrap();
    assert!(before.contains(&"work_mem=5120".to_owned()));
    assert!(earlier_options.to_string().len() < 8000, "a startup packet has 10000 bytes");

    user.run(SET_EVERYTHING).await.unwrap();
    let defaults: u32 =
        user.value("select min(cardinality(setconfig)) from pg_db_role_setting").await.unwrap();
    assert!(defaults > 150, "{defaults}");
    assert!(server.log_in("postgres", "postgres").await.is_err());

    let changed = |now: Vec<String>| -> Vec<String> {
        let changed = now.iter().filter(|setting| !before.contains(setting));
        changed.map(|setting| setting.split('=').next().unwrap().to_lowercase()).collect()
    };
    for database in ["postgres", "template1"] {
        let session = endpoint.open_in(database).await.unwrap();
        assert_eq!(changed(session.texts(SETTINGS).await.unwrap()), [""; 0], "{major} {database}");
    }
    let options = endpoint.open().await.unwrap().options().await.unwrap();
    let of_program = |options| {
        let printed = server.try_run(endpoint.client("psql", options).args(["-XAtc", SETTINGS]), "").unwrap();
        let mut changed = changed(printed.lines().map(str::to_owned).collect());
        changed.sort();
        changed
    };
    let of_the_data = [
        "default_text_search_config",
        "lc_monetary",
        "lc_numeric",
        "lc_time",
        "timezone",
        "timezone_abbreviations",
    ];
    let is_harmless = |name: &String| of_the_data.contains(&&**name);
    assert!(of_program(&options).iter().all(is_harmless), "{major}: {:?}", of_program(&options));
    let late: Vec<_> = of_program(&earlier_options).into_iter().filter(|name| !is_harmless(name)).collect();
    assert!(late.iter().all(|name| name.contains('.') || name == "client_encoding"), "{major}: {late:?}");

    let dump = server.try_run(&mut endpoint.client("pg_dumpall", &options), "").unwrap();
    assert!(dump.contains("\n日本\n") && dump.contains("\nCREATE ROLE postgres;"), "{major}");

    // Without the server's word, `spec.parameters` could not be told from a default. Only a superuser sets it.
    user.run("alter role all reset dynamic_library_path").await.unwrap();
    user.run("alter role postgres in database postgres reset dynamic_library_path").await.unwrap();
    server.try_run(endpoint.client("pg_dumpall", &Options::fixed(major)).arg("--schema-only"), "").unwrap();

    // Only a superuser can outrank this one.
    user.run("alter role all reset session_preload_libraries").await.unwrap();
    let app = Endpoint { user: "app".into(), ..endpoint.clone() }.open_unprivileged().await.unwrap();
    app.run("select pg_sleep(0.01)").await.unwrap();
}

#[test]
fn no_default_of_a_role_or_a_database_reaches_a_session_or_a_program_on_any_major() {
    std::thread::scope(|threads| {
        for major in 14..=18 {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            threads.spawn(move || runtime.block_on(no_default_reaches_us(major)));
        }
    });
}

#[test]
fn a_value_stays_one_option_and_those_of_peers_fit_a_connection_string() {
    assert_eq!(Options::default().with("a", r"b --c=\d").to_string(), r"--a=b\ --c=\\d");
    let peers = Options::unprivileged(18).to_string();
    assert!(!peers.contains(['\\', '\'']) && peers.len() < 300, "{peers}");
}
