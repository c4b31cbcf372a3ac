//! The counters of this process. They are made once and kept, so that no request looks one up by its labels.

use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("ballast")));

/// Call it once for each name, as from a `LazyLock`. A counter's name gets `_total`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// In seconds, from 100 µs to 26 s.
pub fn latency() -> Histogram {
    Histogram::new(exponential_buckets(0.000_1, 4.0, 10))
}

/// In the OpenMetrics format.
pub fn text() -> String {
    let mut page = String::new();
    text::encode(&mut page, &REGISTRY.lock()).expect("a string takes any text");
    page
}
