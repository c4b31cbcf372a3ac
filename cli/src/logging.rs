//! Logs go to standard error, so that standard output holds only results.

use std::fmt;

use anyhow::{Context, bail};
use ballast_operator::local::LOG_VARIABLE;
use serde_json::{Map, Value};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

const FORMAT_VARIABLE: &str = "BALLAST_LOG_FORMAT";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Text,
    Json,
}

/// The agent that this process is.
pub(crate) struct Speaker {
    pub(crate) cluster: String,
    pub(crate) node: u32,
}

/// The environment overrides the level and the style. Returns the style that is in use.
pub(crate) fn start(level: LevelFilter, style: Style, speaker: Option<Speaker>) -> anyhow::Result<Style> {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let level = match setting(LOG_VARIABLE) {
        Some(name) => name.parse().with_context(|| format!("{LOG_VARIABLE} is {name:?}"))?,
        None => level,
    };
    let style = match setting(FORMAT_VARIABLE).as_deref() {
        Some("text") => Style::Text,
        Some("json") => Style::Json,
        Some(other) => bail!("{FORMAT_VARIABLE} is {other:?}, and must be text or json"),
        None => style,
    };
    // Reporting a failed write to the same closed stream would panic.
    let logger =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).log_internal_errors(false);
    match style {
        Style::Text => logger.with_target(false).with_timer(TimeAnd(speaker)).init(),
        Style::Json => logger.fmt_fields(JsonFields::new()).event_format(FlatJson(speaker)).init(),
    }
    Ok(style)
}

/// The node follows the time on each line, to tell apart the nodes that share one terminal.
struct TimeAnd(Option<Speaker>);

impl FormatTime for TimeAnd {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(writer)?;
        self.0.iter().try_for_each(|speaker| write!(writer, " node {}", speaker.node))
    }
}

/// The stock format nests the fields of spans in a list, where a log store cannot filter by them.
struct FlatJson(Option<Speaker>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut time, mut fields, mut line) = (String::new(), String::new(), Map::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        line.insert("time".into(), time.into());
        line.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        if let Some(Speaker { cluster, node }) = &self.0 {
            line.insert("cluster".into(), cluster.as_str().into());
            line.insert("node".into(), node.to_string().into());
        }
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            let extensions = span.extensions();
            for (key, value) in extensions.get::<FormattedFields<JsonFields>>().map(|it| parse(it)).unwrap_or_default()
            {
                // `cluster{name=demo}` becomes `"cluster": "demo"`.
                line.entry(if key == "name" { span.name() } else { &key }).or_insert(value);
            }
        }
        context.format_fields(Writer::new(&mut fields), event)?;
        for (key, value) in parse(&fields) {
            // An agent's `node` is always itself, and one that it speaks of is `other_node`.
            let is_taken = line.get(&key).is_some_and(|own| *own != value);
            line.insert(if is_taken { format!("other_{key}") } else { key }, value);
        }
        writeln!(writer, "{}", Value::Object(line))
    }
}

fn parse(fields: &str) -> Map<String, Value> {
    serde_json::from_str(fields).unwrap_or_default()
}
