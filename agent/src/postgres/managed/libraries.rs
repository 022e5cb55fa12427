//! A library in `ALTER ROLE ... SET` or `ALTER DATABASE ... SET` that cannot be loaded turns every login away. Our own
//! sessions take no such default, so nothing else would notice.

use pgkeel_common::{
    agent::{Problem, Role},
    reason::Reason,
};

use crate::postgres::session::{Endpoint, Session, is_about_library};

const DEFAULTS: &str = "select split_part(setting, '=', 1), substr(setting, strpos(setting, '=') + 1), rolname, \
        'ALTER ROLE ' || coalesce(quote_ident(rolname), 'ALL') || coalesce(' IN DATABASE ' || quote_ident(datname), '') \
    from pg_db_role_setting left join pg_roles r on r.oid = setrole left join pg_database d on d.oid = setdatabase, \
        unnest(setconfig) setting \
    where setting ~ '^(session|local)_preload_libraries=' order by 4, 1";

/// Only the defaults that reach one of `roles` count.
pub async fn check(endpoint: &Endpoint, session: &Session, roles: &[Role]) -> anyhow::Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for row in session.rows(DEFAULTS).await? {
        let [Some(name), Some(value), role, Some(alter)] =
            std::array::from_fn(|column| row.get::<String>(column))
        else {
            continue;
        };
        if role.is_some_and(|role| roles.iter().all(|listed| listed.name != role)) {
            continue;
        }
        let refusal = endpoint.open_setting(&name, &value).await.err().filter(is_about_library);
        problems.extend(refusal.as_ref().and_then(|error| error.as_db_error()).map(|refusal| Problem {
            reason: Reason::RoleFailed,
            message: format!(
                "a default of {name} turns logins away: {}. Run {alter} RESET {name} as a superuser, with \
                 PGOPTIONS='-c {name}='",
                refusal.message()
            ),
        }));
    }
    Ok(problems)
}
