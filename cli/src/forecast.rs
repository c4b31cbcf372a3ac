//! A forecast as tables for people.

use std::cmp::Reverse;

use ballast_plan::forecast::{Flow, Forecast, Share, Shift};
use ballast_plan::status::MoveKind;

use crate::table::{bar, printable, sections, size, table, time};

const FLOWS_SHOWN: usize = 30;

pub(crate) fn render(forecast: &Forecast) -> String {
    let mut flows: Vec<_> = forecast.moves.iter().collect();
    flows.sort_by_key(|flow| Reverse(flow.amount.bytes));
    let unshown = flows.split_off(flows.len().min(FLOWS_SHOWN));
    let rest = (!unshown.is_empty())
        .then(|| format!("\nand {} more, of {}", unshown.len(), size(unshown.iter().map(|it| it.amount.bytes).sum())));
    let obstacles =
        forecast.obstacles.iter().map(|obstacle| format!("\n  {}", printable(obstacle))).collect::<String>();
    sections([
        shifts("NODE", "REPLICAS", &forecast.nodes),
        shifts("SHARD", "CHUNKS", &forecast.shards),
        table(["WOULD MOVE", "FROM", "TO", "COUNT", "SIZE"], flows.into_iter().map(flow_row))
            + &rest.unwrap_or_default(),
        summary(forecast),
        if obstacles.is_empty() { obstacles } else { format!("This would remain:{obstacles}") },
    ])
}

/// Empty if nothing changes.
fn shifts(name: &str, counted: &str, shifts: &[Shift]) -> String {
    if shifts.iter().all(|shift| shift.before == shift.after) {
        return String::new();
    }
    let bytes = |share: Option<Share>| share.map_or(0, |share| share.bytes);
    let most = shifts.iter().map(|shift| bytes(shift.before).max(bytes(shift.after))).max().unwrap_or(0);
    let row = |shift: &Shift| {
        let [before, after] = [shift.before, shift.after].map(|share| share.map_or(0, |share| share.count));
        let side = |share: Option<Share>, absent: &str| {
            share.map_or_else(|| absent.to_owned(), |share| format!("{} {}", bar(share.bytes, most), size(share.bytes)))
        };
        let zone = shift.zone.clone().unwrap_or_default();
        [
            shift.name.clone(),
            zone,
            format!("{before} -> {after}"),
            side(shift.before, "new"),
            side(shift.after, "removed"),
        ]
    };
    table([name, "ZONE", counted, "NOW", "THEN"], shifts.iter().map(row))
}

fn flow_row(flow: &Flow) -> [String; 5] {
    let (what, from) = (format!("{}s of {}", flow.kind.name(), flow.name), flow.from.clone().unwrap_or_default());
    [what, from, flow.to.clone(), flow.amount.count.to_string(), size(flow.amount.bytes)]
}

fn summary(forecast: &Forecast) -> String {
    let count =
        |kind| forecast.moves.iter().filter(|flow| flow.kind == kind).map(|flow| flow.amount.count).sum::<u64>();
    let summary = match (count(MoveKind::Chunk), count(MoveKind::Replica), forecast.leaders) {
        (0, 0, 0) => "Nothing would move.".to_owned(),
        (chunks, replicas, leaders) => format!(
            "Would move {} in at least {}. Chunks: {chunks}, replicas: {replicas}, leaders: {leaders}.",
            size(forecast.bytes),
            time(forecast.seconds)
        ),
    };
    if forecast.complete { summary } else { format!("Planning ran out of time, so this is only the start. {summary}") }
}
