//! Logs go to standard error, so that standard output holds only results.

use std::fmt;

use anyhow::Context;
use ballast_operator::local::LOG_VARIABLE;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// `speaker` follows the time on each line, to tell apart the nodes that share one terminal.
pub(crate) fn start(default: LevelFilter, speaker: String) -> anyhow::Result<()> {
    let level = match std::env::var(LOG_VARIABLE) {
        Ok(name) if !name.is_empty() => name.parse().with_context(|| format!("{LOG_VARIABLE} is {name:?}"))?,
        _ => default,
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .with_timer(TimeAnd(speaker))
        // Reporting a failed write to the same closed stream would panic.
        .log_internal_errors(false)
        .init();
    Ok(())
}

struct TimeAnd(String);

impl FormatTime for TimeAnd {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(writer)?;
        writer.write_str(&self.0)
    }
}
