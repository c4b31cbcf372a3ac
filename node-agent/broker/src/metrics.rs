//! The broker's counters. Their only label is the name of an API.

use std::sync::LazyLock;
use std::time::Instant;

use ballast_control::metrics::{latency, register};
use kafka_protocol::messages::ApiKey;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use rustc_hash::FxHashMap;

use crate::api::Api;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::register);

pub(crate) struct Metrics {
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    pub(crate) connections: Gauge,
    pub(crate) failed_logins: Counter,
    apis: FxHashMap<i16, OfApi>,
}

struct OfApi {
    requests: Counter,
    seconds: Histogram,
    errors: Counter,
}

type ByApi<M> = Family<[(&'static str, String); 1], M>;

impl Metrics {
    fn register() -> Self {
        let requests = register("kafka_requests", "Kafka requests", ByApi::<Counter>::default());
        let seconds = ByApi::<Histogram>::new_with_constructor(latency);
        let seconds = register("kafka_request_seconds", "Time from a Kafka request to its reply", seconds);
        let errors = "Kafka requests that failed, as a whole or for any of their entries";
        let errors = register("kafka_errors", errors, ByApi::<Counter>::default());
        let of_api = |api: &Api| {
            let label = [("api", format!("{:?}", api.key))];
            let handles = OfApi {
                requests: requests.get_or_create(&label).clone(),
                seconds: seconds.get_or_create(&label).clone(),
                errors: errors.get_or_create(&label).clone(),
            };
            (api.key as i16, handles)
        };
        Self {
            received_bytes: register("kafka_received_bytes", "Bytes of Kafka requests", Counter::default()),
            sent_bytes: register("kafka_sent_bytes", "Bytes of Kafka replies", Counter::default()),
            connections: register("kafka_connections", "Kafka connections past TLS and login", Gauge::default()),
            failed_logins: register("kafka_failed_logins", "Kafka logins that were refused", Counter::default()),
            apis: Api::all().map(of_api).collect(),
        }
    }
}

/// A request that has arrived.
pub(crate) struct Stopwatch {
    api: &'static OfApi,
    start: Instant,
}

impl Stopwatch {
    /// `frame_bytes` is without the frame's length.
    pub(crate) fn start(key: ApiKey, frame_bytes: usize) -> Self {
        let api = &METRICS.apis[&(key as i16)];
        api.requests.inc();
        METRICS.received_bytes.inc_by(4 + frame_bytes as u64);
        Self { api, start: Instant::now() }
    }

    pub(crate) fn stop(self, has_failed: bool) {
        self.api.seconds.observe(self.start.elapsed().as_secs_f64());
        if has_failed {
            self.api.errors.inc();
        }
    }
}
