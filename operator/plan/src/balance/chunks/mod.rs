//! Balances chunks.

use super::{Round, Scene};

pub fn plan(_scene: &Scene) -> Round {
    Round::default()
}
