//! Tablespaces: directories outside PGDATA, which `pg_tblspc` links to. Only those on the data volume can be copied.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use anyhow::Context;

use pgkeel_repository::pack::{TABLESPACE_LINKS as LINKS, TABLESPACE_MAP};

use crate::{files, postgres::Postgres, volume};

/// In a restored PGDATA: its tablespaces by their OIDs, until they move out.
const HELD: &str = "pgkeel.tablespaces";
/// On the volume: restored tablespaces whose own location is elsewhere.
const RELOCATED: &str = "tablespaces";

/// By the tablespaces' OIDs.
pub type Locations = BTreeMap<String, String>;

/// Each link, and where it leads. A tablespace that is in place is a directory, and needs no care.
fn links(data: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let Some(entries) = files::if_present(fs::read_dir(data.join(LINKS)))? else { return Ok(Vec::new()) };
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    Ok(entries.iter().filter_map(|entry| Some((entry.path(), fs::read_link(entry.path()).ok()?))).collect())
}

pub fn locations(data: &Path) -> io::Result<Vec<PathBuf>> {
    let mut locations: Vec<_> = links(data)?.into_iter().map(|(_, location)| location).collect();
    locations.sort();
    Ok(locations)
}

/// `data` is a PGDATA, and so directly below the volume's root.
pub fn is_on_volume(location: &Path, data: &Path) -> bool {
    data.parent().and_then(|root| location.strip_prefix(root).ok()).is_some_and(|within| {
        !within.starts_with(volume::OWN)
            && within.components().all(|part| matches!(part, Component::Normal(_)))
    })
}

/// Erases PGDATA, and what it keeps in its tablespaces on the volume. Whatever else is in those stays.
pub fn erase_with(data: &Path) -> io::Result<()> {
    erase_outside(data)?;
    files::remove_dir(data)
}

/// The same, but PGDATA itself stays.
pub fn erase_outside(data: &Path) -> io::Result<()> {
    let own = format!("PG_{}_", data.file_name().unwrap_or_default().display());
    for location in locations(data)?.into_iter().filter(|it| is_on_volume(it, data) && it.is_dir()) {
        for entry in fs::read_dir(location)?.collect::<Result<Vec<_>, _>>()? {
            if entry.file_name().as_encoded_bytes().starts_with(own.as_bytes()) {
                files::remove_dir(&entry.path())?;
            }
        }
    }
    Ok(())
}

/// Moves each tablespace of `data` from where it was copied to, the first of a pair, to where it belongs.
pub fn move_into_place(data: &Path, mapping: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (link, staged) in links(data)? {
        let Some((_, location)) = mapping.iter().find(|(from, _)| *from == staged) else { continue };
        files::create_dir(location)?;
        for entry in fs::read_dir(&link)?.collect::<Result<Vec<_>, _>>()? {
            let to = location.join(entry.file_name());
            files::remove_dir(&to)?;
            fs::rename(entry.path(), to)?;
        }
        location.ancestors().take_while(|it| is_on_volume(it, data)).try_for_each(volume::sync)?;
        let new = data.join("pgkeel.link");
        files::remove(&new)?;
        symlink(location, &new)?;
        fs::rename(new, &link)?;
    }
    volume::sync(&data.join(LINKS))
}

/// What a backup holds as [`TABLESPACE_MAP`], if there are tablespaces.
pub fn map(data: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    let named = |(link, location): (PathBuf, PathBuf)| Some((oid(&link)?, location.to_str()?.to_owned()));
    let map: Locations = links(data)?.into_iter().filter_map(named).collect();
    Ok(if map.is_empty() { None } else { Some(serde_json::to_vec(&map)?) })
}

fn read_map(data: &Path) -> anyhow::Result<Locations> {
    let json = files::if_present(fs::read(data.join(TABLESPACE_MAP)))?;
    json.map_or(Ok(Locations::new()), |json| serde_json::from_slice(&json))
        .context("cannot read the tablespace map")
}

/// Tells [`move_out`] where further tablespaces belong.
pub fn add_to_map(data: &Path, mut locations: Locations) -> anyhow::Result<()> {
    if !locations.is_empty() {
        locations.extend(read_map(data)?);
        files::write_private(&data.join(TABLESPACE_MAP), &serde_json::to_vec(&locations)?)?;
    }
    Ok(())
}

fn oid(link: &Path) -> Option<String> {
    Some(link.file_name()?.to_str()?.to_owned())
}

fn held(oid: &str) -> PathBuf {
    ["..", HELD, oid].iter().collect()
}

/// A restore makes its tablespaces as directories in `pg_tblspc`, where PostgreSQL wants links. They stay in PGDATA.
pub fn link_within(data: &Path) -> io::Result<()> {
    for entry in fs::read_dir(data.join(LINKS))?.collect::<Result<Vec<_>, _>>()? {
        let Some(oid) = oid(&entry.path()).filter(|_| entry.file_type().is_ok_and(|it| it.is_dir())) else {
            continue;
        };
        files::create_dir(&data.join(HELD))?;
        files::remove_dir(&data.join(HELD).join(&oid))?;
        fs::rename(entry.path(), data.join(HELD).join(&oid))?;
        symlink(held(&oid), entry.path())?;
    }
    Ok(())
}

/// Undoes [`link_within`], so that a backup that is unpacked again finds what is there.
pub fn unlink_within(data: &Path) -> io::Result<()> {
    for (link, target) in links(data)? {
        if let Some(oid) = oid(&link).filter(|oid| target == held(oid)) {
            fs::remove_file(&link)?;
            files::if_present(fs::rename(data.join(HELD).join(oid), link))?;
        }
    }
    Ok(())
}

/// Moves a restored PGDATA's tablespaces to where they were, in the place of what this major has there. It may be
/// repeated after a crash.
pub fn move_out(data: &Path) -> anyhow::Result<()> {
    let mut map = read_map(data)?;
    let place = |oid: String| {
        let own = map
            .remove(&oid)
            .map(PathBuf::from)
            .filter(|it| is_on_volume(it, data) && !it.starts_with(data.join(HELD)));
        (held(&oid), own.unwrap_or_else(|| data.with_file_name(RELOCATED).join(oid)))
    };
    let mapping: Vec<_> = links(data)?.iter().filter_map(|(link, _)| oid(link)).map(place).collect();
    move_into_place(data, &mapping).context("cannot move the tablespaces to their locations")?;
    files::remove_dir(&data.join(HELD))?;
    Ok(files::remove(&data.join(TABLESPACE_MAP))?)
}

/// Replay and `pg_rewind` fail at a tablespace whose directory only the primary has.
pub async fn create_tablespace_directories(postgres: &Postgres) -> anyhow::Result<()> {
    let wanted: Vec<_> = (postgres.topology.heard.borrow().values())
        .flat_map(|heard| heard.upstream_info.iter().flat_map(|info| info.tablespaces.clone()))
        .filter(|location| is_on_volume(location, &postgres.data))
        .collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let create =
        |dir: &PathBuf| files::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()));
    postgres.on_disk(move |_, _| wanted.iter().try_for_each(create)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_of_the_volume_that_is_not_the_agents_own_counts_as_on_it() {
        let is_on = |location: &str| is_on_volume(location.as_ref(), "/pgdata/17".as_ref());
        assert!(
            ["/pgdata/fast", "/pgdata/a/b", "/pgdata/17/inside", "/pgdata/pgkeel2"].into_iter().all(is_on)
        );
        assert!(
            !["/tmp/fast", "/pgdata2", "/pgdata/../tmp", "/pgdata/pgkeel/copy", "fast"]
                .into_iter()
                .any(is_on)
        );
    }
}
