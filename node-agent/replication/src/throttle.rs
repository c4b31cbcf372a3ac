//! Limits what one node copies for moves: replicas that do not vote yet, and chunks.

use std::time::Duration;

use ballast_control::catalog::Balancing;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

/// A token bucket that holds one second of `balancer.bandwidth`.
pub struct Throttle {
    bytes_per_second: watch::Sender<u64>,
    /// Tokio's lock is fair, so copies take turns.
    bucket: Mutex<Bucket>,
}

struct Bucket {
    /// Below zero while a copy waits.
    bytes: f64,
    filled_at: Instant,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            bytes_per_second: watch::Sender::new(Balancing::DEFAULT.bandwidth),
            bucket: Mutex::new(Bucket { bytes: f64::MAX, filled_at: Instant::now() }),
        }
    }
}

impl Throttle {
    /// Waits until `bytes` more may be sent. Any amount passes in the end.
    pub async fn take(&self, bytes: usize) {
        let mut bucket = self.bucket.lock().await;
        let (mut rates, mut due) = (self.bytes_per_second.subscribe(), bytes as f64);
        loop {
            let (rate, now) = (*rates.borrow_and_update() as f64, Instant::now());
            let filled = bucket.bytes + (now - bucket.filled_at).as_secs_f64() * rate;
            *bucket = Bucket { bytes: filled.min(rate) - std::mem::take(&mut due), filled_at: now };
            if bucket.bytes > -1.0 {
                return;
            }
            timeout(Duration::from_secs_f64(-bucket.bytes / rate), rates.changed()).await.ok();
        }
    }

    pub fn bytes_per_second(&self) -> u64 {
        *self.bytes_per_second.borrow()
    }

    /// Also for those who are waiting.
    pub(crate) fn limit_to(&self, bytes_per_second: u64) {
        let new = bytes_per_second.max(1);
        self.bytes_per_second.send_if_modified(|old| std::mem::replace(old, new) != new);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_second_passes_at_once_and_the_rest_waits_for_time_or_a_higher_limit() {
        let (throttle, began) = (Throttle::default(), Instant::now());
        throttle.limit_to(10_000);
        assert!(throttle.take(10_000).now_or_never().is_some());
        tokio::join!(throttle.take(300), throttle.take(300));
        assert!(began.elapsed() >= Duration::from_millis(59));

        let mut hours = std::pin::pin!(throttle.take(1 << 30));
        assert!(hours.as_mut().now_or_never().is_none());
        throttle.limit_to(1 << 40);
        timeout(Duration::from_secs(60), hours).await.unwrap();
    }
}
