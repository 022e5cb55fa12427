//! The flags that every command takes, and the kubeconfig that they name.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use kube::config::Kubeconfig;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Global {
    /// The namespace, if not the context's
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig's context, if not the current one
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig, if not $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Global {
    /// As kubectl does, this merges the files of `KUBECONFIG` and skips those that are missing.
    pub fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let paths = match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).filter(|path| path.exists()).collect(),
            (None, None) => {
                let default = env::home_dir().map(|home| home.join(".kube/config"));
                default.into_iter().filter(|path| path.exists()).collect()
            }
        };
        let mut merged: Option<Kubeconfig> = None;
        for path in paths {
            let file = Kubeconfig::read_from(&path)
                .with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
            merged = Some(match merged {
                Some(earlier) => earlier.merge(file)?,
                None => file,
            });
        }
        Ok(merged)
    }
}
