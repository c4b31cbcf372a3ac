//! The `ballast` binary. On the PATH as `kubectl-ballast`, it is also `kubectl ballast`.

mod logging;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use ballast_operator::{kubernetes, local};
use clap::{Args, Parser, ValueEnum};
use tracing::level_filters::LevelFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Replicated storage for Kafka clients and MongoDB drivers
#[derive(Parser)]
#[command(name = "ballast", version)]
enum Command {
    /// Run the whole system on this machine, without Kubernetes
    Dev(local::Options),
    /// Create or change resources in a running `dev` cluster, and wait until they are usable
    Apply(Change),
    /// Delete resources from a running `dev` cluster. A Topic's or Collection's data is erased
    Delete(Change),
    /// Show nodes, leaders, lag and balance
    Status(StatusOptions),
    /// Run the operator (in a Pod)
    Operator(kubernetes::Options),
    /// Run one storage node (in a Pod, or as a child of `dev`)
    Agent(ballast_agent::Options),
}

#[derive(Args)]
struct Change {
    /// A manifest, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The folder of the `dev` cluster
    #[arg(long, default_value = local::DEFAULT_DIR)]
    dir: PathBuf,
}

#[derive(Args)]
struct StatusOptions {
    /// Show the `dev` cluster in this folder, and not one in Kubernetes
    #[arg(long, num_args = 0..=1, default_missing_value = local::DEFAULT_DIR, conflicts_with_all = ["namespace", "cluster"])]
    dir: Option<PathBuf>,
    /// The Kubernetes namespace [default: the kubeconfig's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The StorageCluster, if the namespace has several
    cluster: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match &command {
        Command::Agent(options) => logging::start(LevelFilter::INFO, format!(" node {}", options.node))?,
        Command::Operator(_) => logging::start(LevelFilter::INFO, String::new())?,
        _ => logging::start(LevelFilter::WARN, String::new())?,
    }
    match command {
        Command::Dev(options) => block_on(local::run(options)),
        Command::Apply(change) => report(block_on(local::apply(&change.dir, &change.files))?),
        Command::Delete(change) => report(block_on(local::delete(&change.dir, &change.files))?),
        Command::Status(options) => block_on(status(options)),
        Command::Operator(options) => block_on(kubernetes::run(options)),
        Command::Agent(options) => ballast_agent::run(options),
    }
}

fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(task)
}

fn report(outcome: local::Outcome) -> anyhow::Result<()> {
    outcome.changes.iter().try_for_each(|change| print(change))?;
    ensure!(outcome.obstacles.is_empty(), "accepted, but not in effect:\n  {}", outcome.obstacles.join("\n  "));
    Ok(())
}

async fn status(options: StatusOptions) -> anyhow::Result<()> {
    let status = match options.dir {
        Some(dir) => local::status(&dir).await?,
        None => kubernetes::status(options.namespace, options.cluster)
            .await
            .context("cannot get the status from Kubernetes (for `ballast dev`, pass --dir)")?,
    };
    match options.output {
        Format::Table => print(&table::render(&status)),
        Format::Json => print(&serde_json::to_string_pretty(&status)?),
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_options_of_all_commands_are_consistent() {
        Command::command().debug_assert();
    }
}
