//! The router's counters. Their only label is a name from the table of commands.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use ballast_control::metrics::{latency, register};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::commands::Command;

type Labels = [(&'static str, &'static str); 1];

pub(crate) struct Totals {
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    pub(crate) connections: Gauge,
    pub(crate) failed_logins: Counter,
    requests: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

struct Meters {
    requests: Counter,
    errors: Counter,
    seconds: Histogram,
}

pub(crate) static TOTALS: LazyLock<Totals> = LazyLock::new(|| Totals {
    received_bytes: register("mongodb_received_bytes", "Bytes from MongoDB clients", Counter::default()),
    sent_bytes: register("mongodb_sent_bytes", "Bytes to MongoDB clients", Counter::default()),
    connections: register("mongodb_connections", "Open connections of MongoDB clients", Gauge::default()),
    failed_logins: register("mongodb_failed_logins", "MongoDB logins that were refused", Counter::default()),
    requests: register("mongodb_requests", "MongoDB commands that were answered", Family::default()),
    errors: register("mongodb_errors", "MongoDB commands that failed as a whole", Family::default()),
    seconds: register(
        "mongodb_request_seconds",
        "The time to answer a MongoDB command",
        Family::new_with_constructor(latency as fn() -> Histogram),
    ),
});

/// A command that nobody sends has no series.
static METERS: [OnceLock<Meters>; Command::ALL.len()] = [const { OnceLock::new() }; Command::ALL.len()];

/// `took` is `None` for a poll, which takes as long as its client asks.
pub(crate) fn count(command: Command, took: Option<Duration>, has_failed: bool) {
    let meters = METERS[command as usize].get_or_init(|| {
        let labels = [("command", command.name())];
        Meters {
            requests: TOTALS.requests.get_or_create_owned(&labels),
            errors: TOTALS.errors.get_or_create_owned(&labels),
            seconds: TOTALS.seconds.get_or_create_owned(&labels),
        }
    });
    meters.requests.inc();
    if has_failed {
        meters.errors.inc();
    }
    if let Some(took) = took {
        meters.seconds.observe(took.as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_label_is_never_a_clients_own_text() {
        count(Command::of(&rawdoc! { "findandmodify": "a" }), Some(Duration::from_millis(1)), false);
        count(Command::of(&rawdoc! { "madeUp": 1 }), None, true);
        let page = ballast_control::metrics::text(Default::default());
        for line in [
            r#"ballast_mongodb_requests_total{command="findAndModify"} 1"#,
            r#"ballast_mongodb_request_seconds_count{command="findAndModify"} 1"#,
            r#"ballast_mongodb_errors_total{command="findAndModify"} 0"#,
            r#"ballast_mongodb_errors_total{command="other"} 1"#,
        ] {
            assert!(page.contains(line), "{line} is not in {page}");
        }
    }
}
