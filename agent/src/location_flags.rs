//! The flags that say where a repository is, for the commands that run outside Kubernetes.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use clap::{
    ArgGroup,
    builder::{PossibleValuesParser, TypedValueParser},
};
use pgkeel_common::{
    agent::backup::{AccessKey, AzureContainer, AzureCredential, Bucket, GcsBucket, Location},
    api::Addressing,
    encryption::{Encryption, Identity, is_secret},
    text::decoded,
};

/// Where a repository is. Keys come from the environment or from files, since a command line is public.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("store").required(true)))]
pub struct LocationFlags {
    /// A repository in a directory.
    #[arg(long, group = "store", conflicts_with_all = ["prefix", "ca_file"])]
    folder: Option<String>,
    /// A repository in an S3 bucket. The key is read from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[arg(long, group = "store")]
    bucket: Option<String>,
    /// A repository in an Azure container. The key is read from AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
    #[arg(long, group = "store", requires = "azure_account", value_name = "CONTAINER")]
    azure_container: Option<String>,
    /// The storage account of that container.
    #[arg(long, conflicts_with_all = ["folder", "bucket", "gcs_bucket"], value_name = "ACCOUNT")]
    azure_account: Option<String>,
    /// A repository in a GCS bucket. GOOGLE_APPLICATION_CREDENTIALS names the file with a service account's key.
    #[arg(long, group = "store", conflicts_with = "ca_file", value_name = "BUCKET")]
    gcs_bucket: Option<String>,
    /// The repository's directory in the bucket or the container.
    #[arg(long)]
    prefix: Option<String>,
    /// The server's URL. The default is the cloud's own, or AWS_ENDPOINT_URL for S3.
    #[arg(long)]
    endpoint: Option<String>,
    /// The S3 bucket's region. The default is us-east-1.
    #[arg(long, env = "AWS_REGION")]
    region: Option<String>,
    /// Where a request names the S3 bucket. The default with an endpoint is Path.
    #[arg(long, conflicts_with_all = ["folder", "azure_container", "gcs_bucket"], value_parser = addressing())]
    addressing: Option<Addressing>,
    /// A private CA that vouches for the endpoint, in PEM.
    #[arg(long)]
    ca_file: Option<PathBuf>,
    /// Use this machine's cloud identity when there is no key.
    #[arg(long)]
    cloud_identity: bool,
    /// A file of age identities, for encrypted backups. It may be repeated. Listing needs none.
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

fn addressing() -> impl TypedValueParser<Value = Addressing> {
    let parse = |name: String| if name == "Path" { Addressing::Path } else { Addressing::VirtualHosted };
    PossibleValuesParser::new(["Path", "VirtualHosted"]).map(parse)
}

impl LocationFlags {
    pub fn location(&self) -> anyhow::Result<Location> {
        Ok(self.store()?.with_keys(self.keys()?))
    }

    fn store(&self) -> anyhow::Result<Location> {
        let (prefix, endpoint) = (self.prefix.clone(), self.endpoint.clone());
        let authorities = self.ca_file.as_ref().map(|path| text("--ca-file", path)).transpose()?;
        if let Some(folder) = &self.folder {
            return Ok(Location::Directory(folder.clone()));
        }
        if let Some((account, container)) = self.azure_account.clone().zip(self.azure_container.clone()) {
            let found = AzureCredential::NAMES
                .iter()
                .find_map(|name| Some(AzureCredential::new(name, variable(name)?)));
            let credential = self.or_cloud_identity(found, "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN")?;
            return Ok(Location::Azure(AzureContainer {
                account,
                container,
                prefix,
                endpoint,
                credential,
                authorities,
            }));
        }
        if let Some(name) = self.gcs_bucket.clone() {
            const FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
            let key = variable(FILE).map(|path| text(FILE, path.as_ref())).transpose()?;
            let key = self.or_cloud_identity(key.map(Into::into), FILE)?;
            return Ok(Location::Gcs(GcsBucket { name, prefix, endpoint, key }));
        }
        Ok(Location::S3(Bucket {
            name: self.bucket.clone().context("give --bucket or --folder")?,
            prefix,
            endpoint: endpoint.or_else(|| variable("AWS_ENDPOINT_URL")),
            region: self.region.clone(),
            key: self.access_key()?,
            authorities,
            addressing: self.addressing,
        }))
    }

    fn access_key(&self) -> anyhow::Result<Option<AccessKey>> {
        let key = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
        if key.is_some() && variable("AWS_SESSION_TOKEN").is_some() {
            // With no key given, the client reads all three from the environment.
            return Ok(None);
        }
        let key = key.map(|(id, secret)| AccessKey { id, secret });
        self.or_cloud_identity(key, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    }

    fn or_cloud_identity<T>(&self, key: Option<T>, variables: &str) -> anyhow::Result<Option<T>> {
        ensure!(key.is_some() || self.cloud_identity, "set {variables}, or pass --cloud-identity");
        Ok(key)
    }

    /// These commands write no data, so there are no recipients.
    fn keys(&self) -> anyhow::Result<Option<Encryption>> {
        let mut keys = None::<Encryption>;
        for path in &self.identity {
            let identities = Identity::read_all(&read("--identity", path)?)
                .map_err(|fault| anyhow!("--identity: {} {fault}", path.display()))?;
            keys = Some(keys.unwrap_or_default().also_reading(&identities));
        }
        Ok(keys)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn read(source: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display().to_string();
    ensure!(!is_secret(&shown), "{source} takes the name of a file, and not the key itself");
    fs::read(path).with_context(|| format!("{source}: cannot read {shown}"))
}

fn text(source: &str, path: &Path) -> anyhow::Result<String> {
    Ok(decoded(&read(source, path)?).into_owned())
}

#[cfg(test)]
mod tests {
    use clap::{Parser, error::ErrorKind};

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        location: LocationFlags,
    }

    fn parse(line: &str) -> Result<LocationFlags, ErrorKind> {
        Command::try_parse_from(line.split(' ')).map(|it| it.location).map_err(|error| error.kind())
    }

    #[test]
    fn a_repository_is_in_exactly_one_store() {
        let folder = parse("list --folder /backups").unwrap().location().unwrap();
        assert_eq!(folder, Location::Directory("/backups".into()));
        let hosted = parse("list --bucket b --addressing VirtualHosted").unwrap();
        assert_eq!(hosted.addressing, Some(Addressing::VirtualHosted));
        for (line, kind) in [
            ("list", ErrorKind::MissingRequiredArgument),
            ("list --azure-container c", ErrorKind::MissingRequiredArgument),
            ("list --folder /a --bucket b", ErrorKind::ArgumentConflict),
            ("list --gcs-bucket a --bucket b", ErrorKind::ArgumentConflict),
            ("list --gcs-bucket a --addressing Path", ErrorKind::ArgumentConflict),
        ] {
            assert_eq!(parse(line).err(), Some(kind), "{line}");
        }
    }

    #[test]
    fn a_key_in_place_of_its_file_is_not_repeated() {
        let flags = parse("list --folder /a --identity AGE-SECRET-KEY-1HIDDEN").unwrap();
        let message = format!("{:#}", flags.location().unwrap_err());
        assert!(message.contains("name of a file") && !message.contains("HIDDEN"), "{message}");
    }
}
