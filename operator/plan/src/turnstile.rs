//! Keeps shards free for clients whose moves were refused as `Busy`, or the balancer could take them for ever.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Edit, Motive};
use ballast_control::{Moment, OwnerId};

/// How long free shards wait for the client to ask again.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Turnstile {
    /// Donors and recipients, and until when they are kept.
    kept: BTreeMap<[OwnerId; 2], Moment>,
}

impl Turnstile {
    pub(crate) fn keep(&mut self, shards: [OwnerId; 2], now: Moment) {
        self.kept.insert(shards, now + GRACE);
    }

    /// `edits` are those that clients' requests have just led to.
    pub(crate) fn follow(&mut self, stored: &Catalog, edits: &[Edit], now: Moment) {
        for begun in edits.iter().filter_map(Edit::begun) {
            self.kept.remove(&[begun.donor, begun.recipient]);
        }
        self.kept.retain(|shards, until| {
            if shards.iter().any(|&shard| stored.is_migrating(shard)) {
                *until = now + GRACE;
            }
            now < *until
        });
    }

    pub(crate) fn admits(&self, edit: &Edit) -> bool {
        edit.begun()
            .filter(|begun| begun.began.motive != Motive::Hand)
            .is_none_or(|begun| !self.kept.keys().flatten().any(|shard| [begun.donor, begun.recipient].contains(shard)))
    }
}
