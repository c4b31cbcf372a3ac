//! Standard deviations and percentiles, always in doubles.

use serde::{Deserialize, Serialize};

use super::Number;

/// Welford's running variance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deviation {
    count: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Deviation {
    #[inline]
    pub fn add(&mut self, number: Number) {
        let number = number.to_f64();
        let distance = number - self.mean;
        self.count += 1.0;
        self.mean += distance / self.count;
        self.squares += distance * (number - self.mean);
    }

    pub fn merge(&mut self, other: &Deviation) {
        let (distance, count) = (other.mean - self.mean, self.count + other.count);
        if other.count > 0.0 && distance != 0.0 {
            self.mean = (self.count * self.mean + other.count * other.mean) / count;
            self.squares += distance * distance * (self.count * other.count / count);
        }
        self.squares += other.squares;
        self.count = count;
    }

    pub fn population(&self) -> Option<f64> {
        (self.count > 0.0).then(|| (self.squares / self.count).sqrt())
    }

    pub fn sample(&self) -> Option<f64> {
        (self.count > 1.0).then(|| (self.squares / (self.count - 1.0)).sqrt())
    }
}

/// The least of the numbers that at least `share` of them do not exceed.
pub fn percentile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied()
}
