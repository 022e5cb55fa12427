//! How the data is first made.

use pgkeel_common::annotations::Data;
use pgkeel_common::api::Initdb;
use pgkeel_common::text::{nearest, quoted};

use super::{Rule, Subject, Verdict};

const ENCODING: &str = "spec.bootstrap.initdb.encoding";
const LOCALE: &str = "spec.bootstrap.initdb.locale";
const SQL: &str = "spec.bootstrap.initdb.sqlConfigMapRef";

/// The encodings that a server can store.
const ENCODINGS: &str = "UTF8 SQL_ASCII EUC_CN EUC_JP EUC_JIS_2004 EUC_KR EUC_TW ISO_8859_5 ISO_8859_6 \
    ISO_8859_7 ISO_8859_8 KOI8R KOI8U LATIN1 LATIN2 LATIN3 LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 \
    MULE_INTERNAL WIN866 WIN874 WIN1250 WIN1251 WIN1252 WIN1253 WIN1254 WIN1255 WIN1256 WIN1257 WIN1258";

const ALIASES: &str = "UNICODE KOI8 ALT WIN ABC TCVN TCVN5712 VSCII ISO88591 ISO88592 ISO88593 ISO88594 \
    ISO88599 ISO885910 ISO885913 ISO885914 ISO885915 ISO885916";

/// PostgreSQL ignores case and punctuation in an encoding's name.
fn is_encoding(name: &str) -> bool {
    let plain = |name: &str| name.replace(['-', '_'], "").to_ascii_uppercase();
    let name = plain(name).replace("WINDOWS", "WIN");
    ENCODINGS.split(' ').chain(ALIASES.split(' ')).any(|known| plain(known) == name)
}

pub(super) fn initdb(Subject { spec, .. }: &Subject, verdict: &mut Verdict) {
    let initdb = &spec.bootstrap.initdb;
    if let Some(encoding) = initdb.encoding.as_deref().filter(|name| !is_encoding(name)) {
        let guess = nearest(encoding, ENCODINGS.split(' ')).unwrap_or("UTF8");
        let message =
            format!("{} is not an encoding that a server can store. Did you mean {guess}?", quoted(encoding));
        verdict.add(Rule::BootstrapInvalid, ENCODING, message);
    }
    let is_locale = |name: &str| {
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.@-".contains(c))
    };
    if let Some(locale) = initdb.locale.as_deref().filter(|name| !is_locale(name)) {
        let message =
            format!("{} is not the name of a locale. Write it like C or en_US.utf8.", quoted(locale));
        verdict.add(Rule::BootstrapInvalid, LOCALE, message);
    }
    if let Some(map) = &initdb.sql_config_map_ref {
        verdict.object_name(format!("{SQL}.name"), &map.name);
    }
}

pub(super) fn unchanged(Subject { spec, context, .. }: &Subject, verdict: &mut Verdict) {
    let Some(previous) = context.previous else { return };
    let (old, new) = (&previous.bootstrap.initdb, &spec.bootstrap.initdb);
    // A restore brings its own encoding and locale, and cannot be asked for beside them.
    if context.data == Data::Absent || spec.bootstrap.restore.is_some() {
        return;
    }
    // It may change, so that failing init scripts can be fixed.
    if new.sql_config_map_ref.is_some() && new.sql_config_map_ref != old.sql_config_map_ref {
        let message = "runs only while the cluster has no data. If it has, run the SQL yourself.";
        verdict.add(Rule::BootstrapIgnored, SQL, message);
    }
    let is_accepted =
        |accepted: Initdb| (&accepted.encoding, &accepted.locale) == (&new.encoding, &new.locale);
    if context.accepted().is_some_and(|spec| is_accepted(spec.bootstrap.initdb)) {
        return;
    }
    let show = |value: &Option<String>| value.as_deref().map_or("unset".to_owned(), quoted);
    for (field, old, new) in [(ENCODING, &old.encoding, &new.encoding), (LOCALE, &old.locale, &new.locale)] {
        if old != new {
            let message = format!(
                "cannot change from {} to {}: it is read only when the data is first made. \
                 Put it back, or create the cluster again.",
                show(old),
                show(new)
            );
            verdict.add(Rule::BootstrapChanged, field, message);
        }
    }
}
