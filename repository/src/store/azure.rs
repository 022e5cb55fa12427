//! A repository in a container of Azure Blob Storage.

use object_store::azure::{AzureAccessKey, MicrosoftAzureBuilder, split_sas};
use pgkeel_common::agent::backup::{AzureContainer, AzureCredential};

use super::{Store, client, explain};
use crate::{Error, Result, error::blocking};

pub async fn open(container: &AzureContainer) -> Result<Store> {
    let builder = builder(container)?;
    let place = format!("the container {} of the Azure account {}", container.container, container.account);
    // Building reads the system's certificates from disk.
    let azure =
        blocking(move || builder.build()).await?.map_err(|error| explain::request(&place, "", &error))?;
    let credentials = azure.credentials().clone();
    client::open(azure, credentials, container.prefix.as_deref(), place).await
}

fn builder(container: &AzureContainer) -> Result<MicrosoftAzureBuilder> {
    let AzureContainer { account, container, endpoint, credential, authorities, prefix: _ } = container;
    // The client's own messages quote parts of these.
    let invalid = |why: &str| Error::Unavailable(why.to_owned());
    let mut builder = match credential {
        // With a credential nothing comes from the environment, and no metadata service is asked.
        Some(AzureCredential::AccountKey(key)) => {
            let why =
                "the Azure account key is not in Base64. Give the key alone, and not a connection string";
            AzureAccessKey::try_new(key.0.trim()).map_err(|_| invalid(why))?;
            MicrosoftAzureBuilder::new().with_access_key(key.0.trim())
        }
        Some(AzureCredential::SasToken(token)) => {
            let why = "the Azure SAS token is not valid. Give what follows the ? of its URL";
            let has = |pairs: &[(String, String)], wanted| pairs.iter().any(|(name, _)| name == wanted);
            let pairs =
                split_sas(token.0.trim()).ok().filter(|it| has(it, "sig") && !token.0.contains("://"));
            MicrosoftAzureBuilder::new().with_sas_authorization(pairs.ok_or_else(|| invalid(why))?)
        }
        None => MicrosoftAzureBuilder::from_env(),
    };
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(client::endpoint(endpoint)?);
    }
    Ok(builder
        .with_account(client::word("the account name", account)?)
        .with_container_name(client::word("the container name", container)?)
        .with_retry(client::retry())
        .with_client_options(client::options(
            endpoint.as_deref(),
            authorities.as_deref(),
            credential.is_some(),
        )?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_in_another_form_is_named_and_not_quoted() {
        for (name, value, named) in [
            ("AZURE_STORAGE_KEY", "AccountName=a;AccountKey=hidden==", "connection string"),
            ("AZURE_STORAGE_SAS_TOKEN", "https://127.0.0.1/c?sv=1&sig=hidden", "what follows the ?"),
            ("AZURE_STORAGE_SAS_TOKEN", "hidden==", "what follows the ?"),
        ] {
            let credential = Some(AzureCredential::new(name, value.into()));
            let message = builder(&AzureContainer { credential, ..AzureContainer::default() }).err().unwrap();
            assert!(
                message.to_string().contains(named) && !message.to_string().contains("hidden"),
                "{message}"
            );
        }
    }
}
