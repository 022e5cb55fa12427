use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use pgkeel_common::{
    agent::{
        InitScripts, Task,
        backup::{Location, Target},
    },
    api::Method,
};
use pgkeel_protocol::{Durability, Lsn, Ordinal, Term};

use super::*;
use crate::released::FIRST;

/// From a Secret with this `config.json`. No private key is stored, so the certificates are new.
pub fn read(config: &str) -> Setup {
    let Identity { certificate, key } =
        Identity::new_ca("test", SystemTime::now(), Duration::from_secs(3600)).unwrap();
    let data = [
        ("config.json", config),
        ("ca.crt", &certificate),
        ("server.crt", &certificate),
        ("server.key", &key),
        ("peer.crt", &certificate),
        ("peer.key", &key),
    ];
    let data = Some(data.map(|(key, text)| (key.to_owned(), ByteString(text.into()))).into());
    Setup::read(&Secret { data, ..Secret::default() }).unwrap()
}

#[test]
fn released_configurations_open_whole() {
    let configs = FIRST.open("config", |text| read(text).config);
    let of = |name: &str| configs[name].clone();

    let config = of("promotion");
    assert_eq!((config.instances, config.major, config.durability), (2, 17, Durability::Preferred));
    assert_eq!((config.failover_enabled, config.timeout()), (true, Duration::from_secs(3)));
    assert_eq!((config.parameters["work_mem"].as_str(), config.zones["n2"].as_str()), ("7MB", "zone-2"));
    assert_eq!(config.hba.unwrap(), ["local all all md5", "host all all all md5"]);
    assert!(config.standby.unwrap().promote && of("upgrading").upgrading);

    let config = of("contents");
    assert_eq!(
        (config.roles[0].name.as_str(), config.roles[0].password.as_str()),
        ("postgres", "fake-password")
    );
    let privileges = config.roles[2].privileges.as_ref().unwrap();
    assert_eq!((privileges.connection_limit, privileges.member_of.len()), (Some(7), 3));
    assert_eq!(config.databases[1].extensions[2].version.as_deref(), Some("1.5"));

    let certificate = of("certificate").server_certificate.unwrap();
    assert_eq!((certificate.chain.as_str(), certificate.key.as_str()), ("fake-chain", "fake-key"));
    assert_eq!(certificate.expires, SystemTime::UNIX_EPOCH + Duration::from_secs(1_861_819_873));
    assert!(matches!(of("sql").initdb.sql, Some(InitScripts::Scripts(scripts)) if scripts.len() == 2));
    assert!(matches!(of("sql-unavailable").initdb.sql, Some(InitScripts::Unavailable(_))));

    let source = configs["standby"].followed().unwrap();
    assert_eq!((source.host.as_str(), source.user.as_str()), ("source.example.test", "copier"));
    assert_eq!((source.ssl_mode.as_str(), source.slot.as_deref()), ("verify-full", Some("copy")));

    assert_eq!(of("standby").switchover.unwrap().term, Term(2));
    assert_eq!(of("forced-failover").forced_failover.unwrap().target, Some(Ordinal(1)));
    assert_eq!(of("rebuild").rebuild.unwrap().id.to_string(), "211265bcf36926e3");
    assert!(matches!(of("vacuum").job.unwrap().task, Task::Vacuum(vacuum) if vacuum.analyze));
    assert!(matches!(of("benchmark").job.unwrap().task, Task::Benchmark(run) if run.seconds == Some(2)));

    let archiving = of("archiving").archiving.unwrap();
    assert_eq!((archiving.timeout_seconds, archiving.window_seconds), (8, Some(14 * 86_400)));
    assert_eq!(archiving.order.unwrap().method, Method::Physical);
    let Location::S3(bucket) = archiving.location else { panic!("not a bucket") };
    assert_eq!((bucket.name.as_str(), bucket.key.unwrap().secret.as_str()), ("backups", "fake-secret-key"));
    // The released agent's report has this fingerprint.
    assert_eq!(of("archiving-to-folder").archiving.unwrap().location.fingerprint(), "58803687065a11bb");
    assert!(matches!(of("archiving-unavailable").archiving.unwrap().location, Location::Unavailable(_)));

    let restore = |name: &str| of(name).restore.unwrap();
    assert_eq!(restore("restore-backup").backup.as_deref(), Some("20261231T200601Z-81db87a7"));
    assert_eq!(restore("restore-dump").dump_file.as_deref(), Some("cut.gz"));
    assert_eq!(restore("restore-to-lsn").target, Target::Lsn(Lsn(0x500_40F8)));
    assert_eq!(restore("restore-to-name").target, Target::Name("it's 4".into()));
    assert_eq!(
        restore("restore-to-time").target,
        Target::Time("2026-12-31T20:09:46.480215Z".parse().unwrap())
    );
}
