//! Our verdicts on parameters and hba lines, against those of the real `postgres` of each major.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use pgkeel_admission::validate::Rule;
use pgkeel_common::api::{Major, ParameterValue};
use pgkeel_common::parameters::{self, Catalogue, Definition, Kind, Value};
use serde_json::json;
use tempfile::TempDir;

use crate::examples::Example;
use crate::{project, stdout};

/// Tried on every setting of any type but string.
const SPELLINGS: &str = "0|1|-1|-0|+2|7|100|1000|8192|2147483647|2147483648|-2147483649|99999999999999999999|\
    010|08|0x10|0X1f|0x|0x1.8|0x1p4|1.5|2.5|0.4|.5|-.5| .5|5.|1e2|1E+3|1e|1e-2|1e400|1e-400|nan|inf| 64|64 |1 0|1,5|1_000|\
    64B|64kB|64KB|64 MB|64MB |64mb|1.5GB|0.001GB|1TB|64Mi|1MB1|MB|500us|1500us|10ms|10 s|10S|1.5min|5m|1h|1d|30d|1sec|\
    on|ON|o|of|off|offf|t|TRUE|truee|f|y|Yes|n|no|no |00||banana|debug|info|fatal|archive";

/// Whether PostgreSQL's verdict on a value depends on more than the value and the major.
fn depends_on_more(name: &str, value: Option<Value>) -> bool {
    match (name, value) {
        // On the machine, or on the build.
        ("max_stack_depth" | "huge_page_size" | "bonjour", Some(_)) => true,
        // On other settings. The rule ParameterConflict has these.
        ("log_statement_stats", Some(_)) => true,
        (
            "max_connections" | "autovacuum_max_workers" | "max_worker_processes" | "max_wal_senders",
            value,
        ) => {
            matches!(value, Some(Value::Integer(65_000.., _)))
        }
        _ => false,
    }
}

fn bin(major: Major) -> PathBuf {
    stdout(Command::new(project("tests/lab/lab")).args(["pgbin", &major.to_string()])).trim().into()
}

struct Server {
    bin: PathBuf,
    folder: TempDir,
}

impl Server {
    fn of(major: Major) -> Self {
        Self { bin: bin(major), folder: TempDir::new().unwrap() }
    }

    /// Loads the settings as at a start, and prints the first. It logs each bad value, not just the first.
    fn load(&self, settings: &[(&str, &str)]) -> Output {
        let lines: String = settings.iter().map(|(name, value)| format!("{name} = '{value}'\n")).collect();
        fs::write(self.folder.path().join("postgresql.conf"), lines).unwrap();
        let mut postgres = Command::new(self.bin.join("postgres"));
        postgres
            .args(["-C", settings[0].0, "-D"])
            .arg(self.folder.path())
            .env("LC_ALL", "C")
            .output()
            .unwrap()
    }

    fn takes(&self, name: &str, value: &str) -> bool {
        self.load(&[("work_mem", "64"), (name, value)]).status.success()
    }

    fn meaning(&self, name: &str, value: &str) -> String {
        String::from_utf8(self.load(&[(name, value)]).stdout).unwrap().trim().to_owned()
    }
}

fn ours(catalogue: &Catalogue, name: &str, text: &str) -> Option<Value> {
    catalogue.read(name, &ParameterValue(text.into())).ok()
}

/// The values at and beyond the edges of what a setting takes.
fn edges(definition: &Definition) -> Vec<String> {
    match &definition.kind {
        Kind::Integer { min, max, .. } => [min - 1, *min, *max, max + 1].map(|n| n.to_string()).into(),
        Kind::Real { min, max, .. } => {
            [min - 1.0, *min, max * 0.999, max * 1.001].map(|n| format!("{n:e}")).into()
        }
        Kind::Enum(words) => words.iter().map(|(word, _)| word.to_uppercase()).collect(),
        Kind::Bool | Kind::Text => Vec::new(),
    }
}

#[test]
fn we_take_exactly_the_values_that_postgres_takes() {
    let mut disagreements = Vec::new();
    for major in Major::all() {
        let (server, catalogue) = (Server::of(major), Catalogue::of(major));
        let settings: Vec<_> = catalogue
            .definitions()
            .filter(|d| !matches!(d.kind, Kind::Text) && !d.is_read_only() && !parameters::is_owned(d.name))
            .map(|d| (d.name, SPELLINGS.split('|').map(str::to_owned).chain(edges(d)).collect::<Vec<_>>()))
            .collect();
        let (mut taken, mut refused) = (0, 0);
        // Each round tries one value of every setting in a single run. Any doubt is settled by a run of its own.
        for round in 0..settings.iter().map(|(_, values)| values.len()).max().unwrap() {
            let batch: Vec<_> = settings
                .iter()
                .filter_map(|(name, values)| Some((*name, values.get(round)?.as_str())))
                .collect();
            let (good, bad): (Vec<_>, Vec<_>) = batch
                .into_iter()
                .filter(|(name, text)| !depends_on_more(name, ours(catalogue, name, text)))
                .partition(|(name, text)| ours(catalogue, name, text).is_some());
            if !good.is_empty() && !server.load(&good).status.success() {
                let wrong = good.iter().filter(|(name, text)| !server.takes(name, text));
                disagreements.extend(wrong.map(|(name, text)| format!("{major} refuses {name} = '{text}'")));
            }
            if !bad.is_empty() {
                let log = String::from_utf8(server.load(&bad).stderr).unwrap().to_lowercase();
                let wrong = bad.iter().filter(|(name, text)| {
                    !log.contains(&format!("parameter \"{name}\"")) && server.takes(name, text)
                });
                disagreements.extend(wrong.map(|(name, text)| format!("{major} takes {name} = '{text}'")));
            }
            (taken, refused) = (taken + good.len(), refused + bad.len());
        }
        println!("PostgreSQL {major}: {taken} values taken, {refused} refused");
        assert!(taken > 3000 && refused > 3000);
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn our_canonical_spelling_means_to_postgres_what_the_users_did() {
    for major in [Major::OLDEST, Major::NEWEST] {
        let (server, catalogue) = (Server::of(major), Catalogue::of(major));
        // One of each type and unit.
        let names = "temp_file_limit backend_flush_after effective_cache_size max_wal_size log_parameter_max_length \
                     lock_timeout tcp_keepalives_idle log_rotation_age extra_float_digits seq_page_cost vacuum_cost_delay jit huge_pages";
        for (name, text) in
            names.split(' ').flat_map(|name| SPELLINGS.split('|').map(move |text| (name, text)))
        {
            if let Some(canonical) =
                ours(catalogue, name, text).map(|value| value.to_string()).filter(|c| c != text)
            {
                let [theirs, ours] =
                    [text, &canonical].map(|text| server.meaning(name, text).replace("-0", "0"));
                assert!(
                    !theirs.is_empty() && theirs == ours,
                    "{major}: {name} = '{text}' is {theirs}, but '{canonical}' is {ours}"
                );
            }
        }
    }
}

#[test]
fn we_know_exactly_the_names_that_postgres_knows() {
    let odd = "WORK_MEM sort_mem vacuum_mem ssl_ecdh_curve work_memory a.b _a.b9 a.b.c a. .a 9a.b a.9b a-b.c block_size";
    for major in Major::all() {
        let (server, catalogue) = (Server::of(major), Catalogue::of(major));
        let others = Major::all().flat_map(|other| Catalogue::of(other).definitions());
        let absent: std::collections::BTreeSet<_> =
            others.map(|d| d.name).filter(|name| catalogue.get(name).is_none()).collect();
        for name in odd.split(' ').chain(absent) {
            assert_eq!(
                ours(catalogue, name, "4096").is_some(),
                server.takes(name, "4096"),
                "{major}: {name}"
            );
        }
    }
}

/// One major is enough for the generator. The tests above hold every catalogue against its server.
#[test]
fn the_newest_catalogue_is_what_the_generator_writes() {
    let fresh = stdout(Command::new(project("common/catalogue/generate")).arg(bin(Major::NEWEST)));
    let committed = fs::read_to_string(project(&format!("common/catalogue/{}.txt", Major::NEWEST))).unwrap();
    // A minor release may add a setting, which `make catalogue` then picks up. None may differ.
    let stale: Vec<_> = committed.lines().filter(|line| !fresh.lines().any(|other| other == *line)).collect();
    assert!(stale.is_empty(), "PostgreSQL no longer says {stale:#?}: run `make catalogue`");
}

#[test]
fn we_take_exactly_the_hba_lines_that_postgres_takes() {
    let lines = include_str!("hba.txt");
    for major in Major::all() {
        let mut validate = Command::new(project("admission/tests/admission/hba-verdicts"));
        let refused = stdout(validate.arg(bin(major)).arg(project("admission/tests/admission/hba.txt")));
        let refused: Vec<usize> = refused.lines().map(|number| number.parse().unwrap()).collect();
        // The stock images have LDAP. Of the builds here, only the newer ones do.
        let has_ldap =
            stdout(Command::new(bin(major).join("pg_config")).arg("--configure")).contains("--with-ldap");
        assert!(has_ldap || major != Major::NEWEST);
        for (index, line) in lines.lines().enumerate().filter(|(_, line)| has_ldap || !line.contains("ldap"))
        {
            let example = json!({"spec": {"image": format!("postgres:{major}"), "hba": [line]}});
            let errors = serde_json::from_value::<Example>(example).unwrap().validate().errors;
            let we_refuse = errors.iter().any(|result| result.rule == Rule::HbaInvalid);
            assert_eq!(we_refuse, refused.contains(&(index + 1)), "{major}: {line}: {errors:?}");
        }
    }
}
