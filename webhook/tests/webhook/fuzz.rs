//! Feeds damaged reviews to the handler, and through it to every parser. It needs no special toolchain:
//! it mutates valid reviews at random, by structure, by character and by byte.
//!
//! `make test` runs a fixed few. `make fuzz` sets `PGKEEL_FUZZ_SECONDS`; `PGKEEL_FUZZ_SEED` repeats a run.

use std::env;
use std::panic::catch_unwind;
use std::time::{Duration, Instant, SystemTime};

use pgkeel_admission::mutate::mutate;
use pgkeel_admission::related::RelatedObjects;
use pgkeel_admission::review::Request;
use pgkeel_admission::target::AdmissionTarget;
use pgkeel_admission::validate;
use pgkeel_common::api::{Major, PgCluster};
use pgkeel_common::parameters::{self, Catalogue};
use serde_json::{Value, json};

use crate::{ordinary, review};

const PIECES: &str = "0|1|9|-|+|.|,|e|E|p|0x|e999999999999|99999999999999999999|Ei|Gi|m|TB|kB|us|d|min| |\t|\n|\0|\"|'|\\|#|@|:|/|\
    =|~|*|[]|..|pg|17|alpine|sha256:|é|５|\u{1f418}|İ|\u{85}|host|ldap|::|/8|on|data-|-0";

struct Random(u64);

impl Random {
    /// SplitMix64.
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> T {
        let mut items: Vec<_> = items.into_iter().collect();
        items.swap_remove(self.below(items.len()))
    }

    fn damage_text(&mut self, text: &str) -> String {
        let mut chars: Vec<_> = text.chars().collect();
        for _ in 0..=self.below(3) {
            let start = self.below(chars.len() + 1);
            let end = start + self.below(chars.len() - start + 1) * self.below(2);
            let times = self.pick([0, 1, 1, 1, 1, 2, 70]);
            chars.splice(start..end, self.pick(PIECES.split('|')).repeat(times).chars());
        }
        chars.into_iter().collect()
    }

    /// Mostly keeps a value's type, so that the damage gets past the first parser.
    fn damage(&mut self, value: &mut Value) {
        match value {
            _ if self.below(60) == 0 => {
                *value =
                    self.pick([json!(null), json!(true), json!(1e308), json!([[]]), json!({}), json!("")])
            }
            Value::Object(map) if !map.is_empty() => {
                let key = self.pick(map.keys()).clone();
                match self.below(12) {
                    0 => drop(map.remove(&key)),
                    1 => drop(map.insert(self.damage_text(&key), map[&key].clone())),
                    _ => self.damage(&mut map[&key]),
                }
            }
            Value::Array(items) if self.below(8) == 0 => items.extend(items.clone()),
            Value::Array(items) if !items.is_empty() => {
                let item = self.pick(items);
                self.damage(item);
            }
            Value::String(text) => *text = self.damage_text(text),
            Value::Number(_) => *value = self.pick([0, 1, -1, 14, i32::MAX, i32::MIN]).into(),
            other => *other = (*other != true).into(),
        }
    }

    fn review(&mut self, cluster: &Value) -> Vec<u8> {
        let operation = json!({"metadata": {"name": "op"}, "spec": {
            "cluster": "shop", "failover": {"instance": "shop-1", "term": 7, "acceptDataLoss": true},
        }});
        let backup = json!({"metadata": {"name": "b1"}, "spec": {"cluster": "shop", "method": "Dump"}});
        let restore = |fields| {
            let mut copy = cluster.clone();
            copy["spec"]["bootstrap"] = json!({"restore": fields});
            copy
        };
        let restores = [
            restore(json!({"backupRef": {"name": "b1"}, "targetTime": "2026-01-02 03:04:05.678+05:30"})),
            restore(json!({"repository": {"volume": {"claimName": "old"}}, "dumpFile": "a/b.sql.gz"})),
        ];
        let other = json!({"metadata": {"name": "data-shop-0"}, "spec": {"replicas": 2}});
        let (kind, old) = match self.below(15) {
            0 => ("PgOperation", &operation),
            1 => (self.pick(["Scale", "PersistentVolumeClaim"]), &other),
            2 => ("PgBackup", &backup),
            3 | 4 => ("PgCluster", self.pick(&restores)),
            _ => ("PgCluster", cluster),
        };
        let mut new = old.clone();
        if kind == "PgCluster" {
            let name = self.pick(Catalogue::of(Major::NEWEST).definitions()).name;
            let value = self.pick(["8", "1.5GB", "2147483647", "10s", "on"]);
            new["spec"]["parameters"][name] = self.damage_text(value).into();
        }
        for _ in 0..=self.below(6) {
            let part = self.pick([
                "/spec",
                "/spec",
                "/spec/pod",
                "/spec/hba",
                "/spec/resources",
                "/spec/image",
                "/spec/backup",
                "/spec/bootstrap",
                "",
            ]);
            new.pointer_mut(part).into_iter().for_each(|part| self.damage(part));
        }
        let mut review = match self.below(5) {
            0 => review(kind, "DELETE", &Value::Null, &new),
            1 => review(kind, "UPDATE", &new, old),
            2 => review(kind, "UPDATE", old, &new),
            _ => review(kind, "CREATE", &new, &Value::Null),
        };
        if self.below(10) == 0 {
            self.damage(&mut review);
        }
        let mut bytes = review.to_string().into_bytes();
        if self.below(20) == 0 {
            let at = self.below(bytes.len());
            bytes[at] = self.below(256) as u8;
        }
        bytes
    }
}

/// Does all that the two endpoints do but read the API. Returns whether the request was allowed.
fn handle(body: &[u8], related: &RelatedObjects) -> Option<bool> {
    let request = Request::parse(body).ok()?;
    let mutation = mutate(&request);
    json_patch::patch(&mut request.object.clone(), &mutation.patch).unwrap();
    assert_eq!(request.patched(&mutation.patch, &mutation.warnings)["response"]["uid"], request.uid);

    let target = AdmissionTarget::of(&request);
    let verdict = target.validate(related);
    assert_eq!(request.respond(&verdict)["response"]["allowed"], verdict.is_accepted());
    // The API server drops a warning with a control character.
    for warning in verdict.warnings.iter().map(ToString::to_string).chain(mutation.warnings) {
        assert!(!warning.contains(char::is_control), "{warning:?}");
    }
    if let AdmissionTarget::Cluster { cluster, .. } = target {
        validate::secret_references(request.name(), &cluster.spec);
        let mut spec = cluster.spec;
        let once = parameters::canonical(&spec);
        spec.parameters = serde_json::from_value(json!(once)).unwrap();
        assert_eq!(parameters::canonical(&spec), once);
    }
    Some(verdict.is_accepted())
}

#[test]
fn no_review_panics_the_handler() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let duration = setting("PGKEEL_FUZZ_SECONDS").map(Duration::from_secs);
    let clock = || duration.map(|_| SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    let seed = setting("PGKEEL_FUZZ_SEED").or_else(clock).unwrap_or(1);
    let (mut random, cluster, started) = (Random(seed), ordinary(), Instant::now());
    let pvc = json!({"metadata": {"name": "data-shop-0"}, "status": {"capacity": {"storage": "1Gi"}},
        "spec": {"storageClassName": "standard", "resources": {"requests": {"storage": "1Gi"}}}});
    let related = RelatedObjects {
        stored: Some(PgCluster::new("shop", validate::read_cluster(&cluster["spec"]).unwrap())),
        pvcs: vec![serde_json::from_value(pvc).unwrap()],
        storage_classes: Some(Vec::new()),
        ..RelatedObjects::default()
    };

    let (mut allowed, mut refused, mut unread) = (0, 0, 0);
    while allowed + refused + unread < 2000 || duration.is_some_and(|duration| started.elapsed() < duration) {
        let body = random.review(&cluster);
        match catch_unwind(|| handle(&body, &related)) {
            Ok(Some(true)) => allowed += 1,
            Ok(Some(false)) => refused += 1,
            Ok(None) => unread += 1,
            Err(_) => panic!("PGKEEL_FUZZ_SEED={seed} fails on {}", String::from_utf8_lossy(&body)),
        }
    }
    println!("seed {seed}: {allowed} allowed, {refused} refused, {unread} unreadable");
    assert!(allowed > 0 && refused > 0 && unread > 0);
}

#[test]
fn deep_nesting_is_refused_and_overflows_no_stack() {
    let nested = |field, depth| {
        let value = "[".repeat(depth) + &"]".repeat(depth);
        let body = format!(
            r#"{{"request": {{"uid": "1", "kind": {{"kind": "X"}}, "operation": "CREATE", "{field}": {value}}}}}"#
        );
        Request::parse(body.as_bytes()).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(nested("object", 100), Ok(()));
    assert!(nested("object", 1 << 20).unwrap_err().contains("recursion limit"));
    // What we do not read is skipped without recursion.
    assert_eq!(nested("unknown", 1 << 20), Ok(()));
}
