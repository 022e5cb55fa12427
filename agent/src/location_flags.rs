//! The flags that say where a repository is, for the commands that run outside Kubernetes.

use std::{env, fs, path::PathBuf};

use anyhow::Context;
use pgkeel_common::agent::backup::{AccessKey, Bucket, Location};

/// Where a repository is. Keys come from the environment, since a command line is public.
#[derive(clap::Args)]
pub struct LocationFlags {
    /// A repository in a directory.
    #[arg(long, required_unless_present = "bucket", conflicts_with_all = ["bucket", "prefix", "ca_file"])]
    folder: Option<String>,
    /// A repository in a bucket. The key is read from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[arg(long)]
    bucket: Option<String>,
    /// The repository's directory in the bucket.
    #[arg(long)]
    prefix: Option<String>,
    /// The server's URL. The default is Amazon's.
    #[arg(long, env = "AWS_ENDPOINT_URL")]
    endpoint: Option<String>,
    /// The bucket's region. The default is us-east-1.
    #[arg(long, env = "AWS_REGION")]
    region: Option<String>,
    /// A private CA that vouches for the endpoint, in PEM.
    #[arg(long)]
    ca_file: Option<PathBuf>,
    /// Use this machine's cloud identity when there is no key.
    #[arg(long)]
    cloud_identity: bool,
}

impl LocationFlags {
    pub fn location(&self) -> anyhow::Result<Location> {
        if let Some(folder) = &self.folder {
            return Ok(Location::Directory(folder.clone()));
        }
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("--ca-file: cannot read {}", path.display()))
        };
        Ok(Location::S3(Bucket {
            name: self.bucket.clone().context("give --bucket or --folder")?,
            prefix: self.prefix.clone(),
            endpoint: self.endpoint.clone(),
            region: self.region.clone(),
            key: self.key()?,
            authorities: self.ca_file.as_ref().map(read).transpose()?,
        }))
    }

    fn key(&self) -> anyhow::Result<Option<AccessKey>> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        match variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
            // With no key given, the client reads all three from the environment.
            Some(_) if variable("AWS_SESSION_TOKEN").is_some() => Ok(None),
            Some((id, secret)) => Ok(Some(AccessKey { id, secret })),
            None if self.cloud_identity => Ok(None),
            None => {
                anyhow::bail!("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or pass --cloud-identity")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        location: LocationFlags,
    }

    #[test]
    fn a_repository_is_a_folder_or_a_bucket_and_not_both() {
        let parse = |line: &str| Command::try_parse_from(line.split(' ')).map_err(|error| error.kind());
        let folder = parse("list --folder /backups").unwrap().location.location().unwrap();
        assert_eq!(folder, Location::Directory("/backups".into()));
        assert_eq!(parse("list").err(), Some(clap::error::ErrorKind::MissingRequiredArgument));
        assert_eq!(
            parse("list --folder /a --bucket b").err(),
            Some(clap::error::ErrorKind::ArgumentConflict)
        );
    }
}
