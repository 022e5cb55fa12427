//! `kubectl_complete-pgkeel`, which kubectl runs to complete the plugin's arguments. It is a binary and no script,
//! so that `cargo install` brings it too.

use std::{env, io, os::unix::process::CommandExt, process::Command};

fn main() -> io::Result<()> {
    let plugin = env::current_exe()?.with_file_name("kubectl-pgkeel");
    Err(Command::new(plugin).arg("__complete").args(env::args_os().skip(1)).exec())
}
