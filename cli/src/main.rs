//! The `ballast` binary. On the PATH as `kubectl-ballast`, it is also `kubectl ballast`.

mod derived;
mod forecast;
mod logging;
mod recover;
mod status;
mod table;
mod target;
mod ui;
mod undelete;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ballast_operator::{kubernetes, local};
use clap::{Args, Parser, ValueEnum};
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::logging::{Speaker, Style};
use crate::target::{Place, Target};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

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
    /// Delete resources from a running `dev` cluster. A Topic's or Collection's data is kept for a day, for `undelete`
    Delete(Change),
    /// Show what applying manifests would move. It changes nothing
    Plan(PlanOptions),
    /// Show nodes, their shares of the data, running moves, leaders and lag
    Status(StatusOptions),
    /// Open a read-only page that draws the cluster live
    Ui(ui::Options),
    /// Bring a deleted topic or collection back
    Undelete(undelete::Options),
    /// Go on with what is left when too many nodes are gone for good. It can lose acknowledged writes
    Recover(recover::Options),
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
    #[command(flatten)]
    target: Target,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Show it again whenever it changes, until interrupted
    #[arg(short, long)]
    watch: bool,
}

#[derive(Args)]
struct PlanOptions {
    /// A manifest, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    place: Place,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

fn main() -> ExitCode {
    let (command, mut style) = (Command::parse(), Style::Text);
    let outcome = start_logging(&command).and_then(|chosen| {
        style = chosen;
        run(command)
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    match style {
        Style::Json if tracing::enabled!(Level::ERROR) => tracing::error!("{error:#}"),
        _ => _ = writeln!(io::stderr(), "error: {error:#}"),
    }
    ExitCode::FAILURE
}

fn start_logging(command: &Command) -> anyhow::Result<Style> {
    match command {
        Command::Agent(options) => {
            // Only `dev` ties an agent to its input, and its nodes share a terminal.
            let style = if options.exit_with_stdin { Style::Text } else { Style::Json };
            logging::start(
                LevelFilter::INFO,
                style,
                Some(Speaker { cluster: options.cluster.clone(), node: options.node }),
            )
        }
        Command::Operator(_) => logging::start(LevelFilter::INFO, Style::Json, None),
        _ => logging::start(LevelFilter::WARN, Style::Text, None),
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(options) => block_on(local::run(options)),
        Command::Apply(change) => report(block_on(local::apply(&change.dir, &change.files))?),
        Command::Delete(change) => report(block_on(local::delete(&change.dir, &change.files))?),
        Command::Plan(options) => block_on(plan(options)),
        Command::Status(options) if options.watch => block_on(watch(options)),
        Command::Status(options) => block_on(status(options)),
        Command::Ui(options) => block_on(ui::run(options)),
        Command::Undelete(options) => block_on(undelete::run(options)),
        Command::Recover(options) => block_on(recover::run(options)),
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

async fn plan(PlanOptions { files, place, output }: PlanOptions) -> anyhow::Result<()> {
    let forecast = match place.dir {
        Some(dir) => local::plan(&dir, &files).await?,
        None => kubernetes::plan(place.namespace, &files)
            .await
            .context("cannot get a plan from Kubernetes (for `ballast dev`, pass --dir)")?,
    };
    match output {
        Format::Table => print(&forecast::render(&forecast)),
        Format::Json => print(&serde_json::to_string_pretty(&forecast)?),
    }
}

async fn status(options: StatusOptions) -> anyhow::Result<()> {
    let status = options.target.status().await?;
    match options.output {
        Format::Table => print(&status::render(&status)),
        Format::Json => print(&serde_json::to_string_pretty(&status)?),
    }
}

/// Once it has had an answer, it outlasts a change of operator or a restart of `dev`.
async fn watch(options: StatusOptions) -> anyhow::Result<()> {
    let mut shown = None;
    loop {
        let asked_at = Instant::now();
        let frame = match (options.target.status().await, options.output) {
            (Ok(status), Format::Json) => Ok(serde_json::to_string(&status)? + "\n"),
            (Ok(status), Format::Table) if io::stdout().is_terminal() => Ok(table::screen(&status::render(&status))),
            (Ok(status), Format::Table) => Ok(status::render(&status) + "\n\n"),
            (Err(error), _) if shown.is_none() => return Err(error),
            (Err(error), _) => Err(format!("{error:#}")),
        };
        // A large cluster takes longer to describe, and is asked less often.
        let pause = WATCH_INTERVAL.max(asked_at.elapsed());
        match &frame {
            _ if shown.as_ref() == Some(&frame) => {}
            Ok(text) if write(text)? => {}
            Ok(_) => return Ok(()),
            Err(cause) => drop(writeln!(io::stderr(), "{cause}; trying again")),
        }
        shown = Some(frame);
        tokio::time::sleep(pause).await;
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    write(&format!("{text}\n")).map(drop)
}

/// False once the reader has seen enough, as `head` does. That is no error.
fn write(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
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
