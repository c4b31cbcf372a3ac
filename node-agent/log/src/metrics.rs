//! How long the disk takes.

use std::sync::LazyLock;
use std::time::Instant;

use ballast_control::metrics::{Histogram, latency, register};

static SYNCS: LazyLock<Histogram> =
    LazyLock::new(|| register("disk_sync_seconds", "Time to sync the journal or a segment", latency()));

pub(crate) fn timed_sync<T>(sync: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let outcome = sync();
    SYNCS.observe(began.elapsed().as_secs_f64());
    outcome
}
