//! `diff`: what applying a manifest would do. It writes nothing. See `docs/check.md`.

mod changes;
mod refusal;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use console::style;
use pgkeel_client::preview;
use pgkeel_common::api::PgClusterStatus;
use pgkeel_common::conditions::{self, CHANGES_PENDING};
use pgkeel_planner::preview::{Effect, Impact, Preview};
use serde::Serialize;
use serde_json::{Value, json};

use self::changes::FieldChange;
use crate::commands::check::report::{CheckedObject, Diagnostic};
use crate::commands::check::type_fault;
use crate::connection::Connection;
use crate::failure;
use crate::global::Global;
use crate::manifest::apply::{Mode, Target};
use crate::manifest::{self, Document, Inputs};
use crate::output::{self, Format};
use crate::terminal::{self, printable};

/// As in `kubectl diff`.
const SAME: u8 = 0;
const DIFFERENT: u8 = 1;
const FAILED: u8 = 2;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    mode: Mode,
    /// Print the changes and their effects for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct ObjectDiff {
    #[serde(flatten)]
    subject: CheckedObject,
    /// The greatest of the effects.
    impact: Impact,
    changes: Vec<FieldChange>,
    #[serde(flatten)]
    preview: Preview,
}

impl ObjectDiff {
    fn new(
        document: &Document,
        errors: Vec<Diagnostic>,
        changes: Vec<FieldChange>,
        preview: Preview,
    ) -> Self {
        let subject = CheckedObject::locate(document, errors, Vec::new());
        Self { subject, impact: preview.impact(), changes, preview }
    }

    fn refused(document: &Document, errors: Vec<Diagnostic>) -> Self {
        let preview =
            Preview::only(Impact::Refusal, "The API server would not accept it, so nothing changes.");
        Self::new(document, errors, Vec::new(), preview)
    }

    fn code(&self) -> u8 {
        match self.impact {
            Impact::Refusal => FAILED,
            Impact::Nothing if self.changes.is_empty() => SAME,
            _ => DIFFERENT,
        }
    }

    fn print(&self) -> Result<()> {
        output::line(style(&self.subject).bold())?;
        for change in &self.changes {
            output::line(format_args!("  {}", printable(&change.to_string())))?;
        }
        for Effect { impact, message, .. } in &self.preview.effects {
            let label = style(format!("{impact:?}:")).bold();
            let label = match impact {
                Impact::Refusal => label.red(),
                Impact::Restart | Impact::Promotion | Impact::Upgrade => label.yellow(),
                _ => label.green(),
            };
            output::line(format_args!("  {label} {}", printable(message)))?;
        }
        for note in &self.preview.notes {
            output::line(format_args!("  Note: {}", printable(note)))?;
        }
        self.subject.print_diagnostics();
        Ok(())
    }
}

/// Exit code 1 means changes here, so no error may take the usual way out.
pub async fn run(args: Args, global: &Global) -> ExitCode {
    let code = diff(&args, global).await.unwrap_or_else(|error| {
        let _ = failure::report(&error);
        FAILED
    });
    code.into()
}

async fn diff(args: &Args, global: &Global) -> Result<u8> {
    let mut documents = manifest::read(&args.inputs.paths(), args.inputs.recursive)?;
    ensure!(!documents.is_empty(), "the input holds no object");
    documents.retain(Document::is_ours);
    let connection = global.connect().await?;
    let mut outcomes = Vec::new();
    for document in &documents {
        let outcome = diff_object(document, &args.mode, &connection).await?;
        if args.output.is_none() {
            outcome.print()?;
        }
        outcomes.push(outcome);
    }
    match args.output {
        Some(format) => format.print(&json!({"objects": outcomes}))?,
        None if outcomes.is_empty() => terminal::note("Found no PgCluster, PgBackup or PgOperation."),
        None => {}
    }
    Ok(outcomes.iter().map(ObjectDiff::code).max().unwrap_or(SAME))
}

async fn diff_object(document: &Document, mode: &Mode, connection: &Connection) -> Result<ObjectDiff> {
    if let Some(fault) = type_fault(document) {
        return Ok(ObjectDiff::refused(document, vec![fault]));
    }
    let (kind, name) = (document.kind(), document.name());
    let target = Target::find(document, connection).await?;
    let stored = match target.dry_run(mode).await {
        Err(kube::Error::Api(status)) if refusal::is_refusal(status.code) => {
            return Ok(ObjectDiff::refused(document, refusal::diagnostics(&status)));
        }
        stored => stored.with_context(|| format!("cannot apply {kind} {name} as a dry run"))?,
    };
    let changes = target.live.as_ref().map(|live| changes::between(live, &stored)).unwrap_or_default();
    let preview = match &target.live {
        Some(live) if changes.is_empty() => same_spec(live, "The object is as the manifest has it."),
        Some(live) if live["spec"] == stored["spec"] => same_spec(live, "Only its metadata changes."),
        _ if kind == "PgCluster" => {
            let cluster =
                serde_json::from_value(stored).context("cannot read the PgCluster. Update the plugin")?;
            let preview = preview::of(&connection.client, cluster).await;
            preview.with_context(|| format!("cannot tell what the operator would do with {name}"))?
        }
        _ => {
            let cluster = stored["spec"]["cluster"].as_str().unwrap_or_default();
            Preview::only(Impact::Creation, format!("It is created, and runs on the cluster {cluster}."))
        }
    };
    let mut outcome = ObjectDiff::new(document, Vec::new(), changes, preview);
    outcome.subject.namespace = Some(target.namespace);
    Ok(outcome)
}

/// An earlier edit may still wait for the maintenance window.
fn same_spec(live: &Value, message: &str) -> Preview {
    let status: PgClusterStatus = serde_json::from_value(live["status"].clone()).unwrap_or_default();
    let pending = conditions::find_true(&status.conditions, CHANGES_PENDING).map(|it| it.message.clone());
    Preview { notes: pending.into_iter().collect(), ..Preview::only(Impact::Nothing, message) }
}
