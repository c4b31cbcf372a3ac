//! What Prometheus scrapes. Counters are made once and kept, so that no request looks one up by its labels. All else is
//! read for each scrape, onto a [`Sheet`].

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::histogram::exponential_buckets;
use prometheus_client::registry::{Metric, Registry};
use rustix::time::{ClockId, clock_gettime};

use crate::http::{self, Method, Request, Response, StatusCode};

const PREFIX: &str = "ballast";
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix(PREFIX)));

/// Call it once for each name, as from a `LazyLock`. A counter's name gets `_total`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// In seconds, from 100 µs to 26 s.
pub fn latency() -> Histogram {
    Histogram::new(exponential_buckets(0.000_1, 4.0, 10))
}

/// Answers `GET /metrics`, and refuses all else.
pub async fn answer(request: &Request, page: impl AsyncFnOnce() -> Option<String>) -> Response {
    if (request.method(), request.uri().path()) != (&Method::GET, "/metrics") {
        return http::refusal(StatusCode::NOT_FOUND);
    }
    page().await.map_or_else(|| http::refusal(StatusCode::SERVICE_UNAVAILABLE), |page| http::page(CONTENT_TYPE, page))
}

/// A sheet, this process's use of the machine and its counters, in the OpenMetrics format.
pub fn text(mut sheet: Sheet) -> String {
    sheet.scope(&[]);
    measure_process(&mut sheet);
    let (mut page, mut read) = (String::new(), Registry::with_prefix(PREFIX));
    read.register_collector(Box::new(sheet));
    let written = text::encode_registry(&mut page, &read).and_then(|()| text::encode(&mut page, &REGISTRY.lock()));
    written.expect("a string takes any text");
    page
}

fn measure_process(sheet: &mut Sheet) {
    sheet.gauge("build_info", "The version of this process").put(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    let spent = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    sheet.counter("process_cpu_seconds", "Processor time used").put_fraction(&[], spent.as_secs_f64());
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    if let Some(kibibytes) = resident.and_then(|number| number.trim().parse::<u64>().ok()) {
        sheet.gauge("process_resident_bytes", "Memory in use").put(&[], kibibytes << 10);
    }
}

type Labels = Vec<(&'static str, String)>;

/// Figures that were read for one scrape.
#[derive(Debug, Default)]
pub struct Sheet {
    scope: Labels,
    families: BTreeMap<&'static str, Family>,
}

#[derive(Debug)]
struct Family {
    kind: MetricType,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

/// The samples of one metric.
pub struct Series<'a> {
    scope: &'a Labels,
    family: &'a mut Family,
}

impl Sheet {
    /// Sets the labels that all further samples have.
    pub fn scope(&mut self, labels: &[(&'static str, &str)]) {
        self.scope = owned(labels).collect();
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> Series<'_> {
        self.series(MetricType::Gauge, name, help)
    }

    /// Its name gets `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> Series<'_> {
        self.series(MetricType::Counter, name, help)
    }

    fn series(&mut self, kind: MetricType, name: &'static str, help: &'static str) -> Series<'_> {
        let family = self.families.entry(name).or_insert(Family { kind, help, samples: Vec::new() });
        Series { scope: &self.scope, family }
    }
}

impl Series<'_> {
    pub fn put(self, labels: &[(&'static str, &str)], value: u64) {
        self.put_fraction(labels, value as f64);
    }

    fn put_fraction(self, labels: &[(&'static str, &str)], value: f64) {
        self.family.samples.push((self.scope.iter().cloned().chain(owned(labels)).collect(), value));
    }
}

fn owned(labels: &[(&'static str, &str)]) -> impl Iterator<Item = (&'static str, String)> {
    labels.iter().map(|&(name, value)| (name, value.to_owned()))
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { kind, help, samples }) in &self.families {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let metric: &dyn EncodeMetric = match kind {
                    MetricType::Counter => &ConstCounter::new(*value),
                    _ => &ConstGauge::new(*value),
                };
                // Empty braces are valid, but not to every parser.
                if labels.is_empty() {
                    metric.encode(family)?;
                    break;
                }
                metric.encode(family.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_share_a_family_and_names_stay_text() {
        let mut sheet = Sheet::default();
        for cluster in ["a", "b"] {
            sheet.scope(&[("cluster", cluster)]);
            sheet.gauge("lag", "Behind").put(&[("group", "x\"} 1\n\\")], 2);
            sheet.counter("turns", "Taken").put(&[], 3);
        }
        let page = text(sheet);
        let expected = r#"# TYPE ballast_lag gauge
ballast_lag{cluster="a",group="x\"} 1\n\\"} 2.0
ballast_lag{cluster="b",group="x\"} 1\n\\"} 2.0
"#;
        assert!(page.contains(expected) && page.contains("\nballast_turns_total{cluster=\"b\"} 3.0\n"), "{page}");
        assert!(page.contains("\nballast_process_cpu_seconds_total ") && page.ends_with("\n# EOF\n"), "{page}");
    }
}
