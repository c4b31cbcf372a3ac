//! The table of derived collections in `ballast status`.

use ballast_plan::Status;
use ballast_plan::status::SourceStatus;

use crate::table::table;

pub(crate) fn render(status: &Status) -> String {
    let mut rows = Vec::new();
    for (name, source) in status.collections.iter().filter_map(|it| Some((&it.name, it.source.as_ref()?))) {
        rows.push(row(name.clone(), source));
        rows.extend(source.next.as_deref().map(|next| row(format!("{name} (next)"), next)));
    }
    table(["DERIVED", "TOPIC", "RECOVERY", "STATE", "LAG", "SKIPPED", "LAST SKIPPED"], rows.into_iter())
}

fn row(name: String, source: &SourceStatus) -> [String; 7] {
    let state = match (&source.halted, source.lag, source.built) {
        (Some(_), ..) => "halted",
        (None, None, _) => "",
        (None, Some(_), false) => "building",
        (None, Some(_), true) => "following",
    };
    let last = source.last_skipped.as_ref().map(|it| format!("{}@{}: {}", it.partition, it.offset, it.cause));
    [
        name,
        source.topic.clone().unwrap_or_default(),
        format!("{:?}", source.recovery),
        state.to_owned(),
        source.lag.map(|lag| lag.to_string()).unwrap_or_default(),
        source.skipped.to_string(),
        last.unwrap_or_default(),
    ]
}
