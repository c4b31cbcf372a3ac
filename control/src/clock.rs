//! Time as a plain value, so that decisions take it as an argument.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds on one machine's steady clock. Moments of different machines do not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    /// Reads a clock that runs through suspend, so that a sleeping machine's leases run out.
    pub fn now() -> Self {
        #[cfg(target_os = "linux")]
        let time = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let time = clock_gettime(ClockId::Monotonic);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_nanos() as u64)
    }
}

/// Milliseconds since 1970, the unit of Kafka's timestamps.
pub fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// The wall clock as a BSON timestamp, from which a shard's hybrid logical clock takes its floor.
///
/// The seconds come first. The counter starts from the microsecond, so that the times of different shards follow the
/// real order as closely as their clocks agree, and stays below 2^31, since some drivers read it as signed.
pub fn cluster_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs() << 32 | u64::from(it.subsec_micros()) << 11)
}
