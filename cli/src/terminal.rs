//! Talking to a person, on standard error: questions, notes and progress.
//!
//! For colour use [`console::style`], with `.for_stderr()` here. It colours only a terminal, and obeys `NO_COLOR`.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use console::style;
use indicatif::{ProgressBar, ProgressStyle};

/// Prints a line on standard error. If that is closed, there is nobody to tell.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    note(format_args!("{} {}", style("Warning:").for_stderr().yellow().bold(), printable(&text.to_string())));
}

/// Text from a cluster, without the control characters that could drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// For `#[command(flatten)]` in a command that can lose data.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Says what is at stake, and asks. Anything but a yes is an error, and so is having no terminal to ask on.
    pub fn confirm(self, warning: &str, question: &str) -> Result<()> {
        note(printable(warning));
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal(),
            "there is no terminal to ask on, so nothing was changed. Pass --yes to go ahead"
        );
        write!(io::stderr(), "{} [y/N] ", style(question).for_stderr().bold())?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}

/// Prints each new step once, with the time since the start. On a terminal, a spinner runs below until it is dropped.
pub struct Progress {
    spinner: ProgressBar,
    started: Instant,
    last: String,
}

impl Progress {
    /// `goal` completes "waiting until".
    pub fn start(goal: &str) -> Self {
        let spinner = ProgressBar::new_spinner().with_message(format!("waiting until {goal}"));
        if let Ok(style) = ProgressStyle::with_template("{elapsed:>5} {spinner} {wide_msg}") {
            spinner.set_style(style);
        }
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self { spinner, started: Instant::now(), last: String::new() }
    }

    pub fn step(&mut self, text: &str) {
        if text != self.last {
            let time = style(format!("{:>4}s", self.started.elapsed().as_secs())).for_stderr().dim();
            self.spinner.suspend(|| note(format_args!("{time}  {}", printable(text))));
            text.clone_into(&mut self.last);
        }
    }

    /// The latest step.
    pub fn last(&self) -> &str {
        &self.last
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_pod_cannot_drive_the_terminal() {
        assert_eq!(printable("a\u{1b}[2J\tb\n"), "a\u{fffd}[2J\tb\n");
    }
}
