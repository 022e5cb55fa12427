//! The operator's process.

use clap::Parser;

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let flags = pgkeel_operator::Flags::parse();
    pgkeel_platform::init();
    pgkeel_operator::run(flags).await.or_else(|error| pgkeel_platform::logging::exit(error))
}
