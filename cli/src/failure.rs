//! Errors, as a user should read them.

use std::process::ExitCode;

use console::style;

use crate::output::Closed;
use crate::terminal;

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

/// Prints the error that ended a command, and returns the exit code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<Closed>() {
        return ExitCode::from(CLOSED_PIPE);
    }
    let label = style("error:").for_stderr().red().bold();
    terminal::note(format_args!("{label} {}", terminal::printable(&describe(error))));
    ExitCode::FAILURE
}

/// The error and its causes in one message, without the debugging output that kube adds.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref::<kube::Error>() {
            Some(kube::Error::Api(status)) if status.code == 401 => {
                parts.push("the API server refused your credentials. Log in again".to_owned());
            }
            Some(kube::Error::Api(status)) => parts.push(status.message.trim().to_owned()),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => parts.push(format!(
                "cannot reach the API server: {}. Check the context, and that the cluster is up",
                error.root_cause()
            )),
            _ => {
                let text = cause.to_string();
                if !parts.last().is_some_and(|outer| outer.contains(&text)) {
                    parts.push(text);
                }
                continue;
            }
        }
        break;
    }
    parts.join(": ")
}

/// Whether the same call may succeed later, as after a restart of the API server.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match cause.downcast_ref::<kube::Error>() {
        Some(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
        Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => true,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn refusal(code: u16) -> anyhow::Error {
        let status = Status::failure("spec.cluster: there is none", "Invalid").with_code(code);
        anyhow::Error::new(kube::Error::Api(status.boxed())).context("cannot create it")
    }

    #[test]
    fn a_refusal_is_told_once_and_in_the_servers_words() {
        assert_eq!(describe(&refusal(422)), "cannot create it: spec.cluster: there is none");
    }

    #[test]
    fn only_trouble_of_the_server_is_waited_out() {
        assert!(is_transient(&refusal(503)));
        assert!(!is_transient(&refusal(403)));
        assert!(!is_transient(&anyhow::anyhow!("it failed")));
    }
}
