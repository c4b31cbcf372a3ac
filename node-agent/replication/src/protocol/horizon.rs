//! Whether a log may be continued from one that has purged tombstones and transaction markers.
//!
//! A replica that holds a value and never gets its tombstone keeps the value for ever. So a log that ends below its
//! leader's horizon is sound only if all of it was copied from that same leader, with no purge in between.

use ballast_control::Offset;
use serde::{Deserialize, Serialize};

/// What a leader's log may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purged {
    pub horizon: Offset,
    /// Differs between replicas, and changes with each purge, cut and restart. An election leaves it alone, so a long
    /// copy survives those that its own slowness causes.
    pub edition: u64,
}

/// The edition that a replica has been copying since its log was empty, if it has copied no other.
#[derive(Default)]
pub(super) struct Source(Option<u64>);

impl Source {
    pub(super) fn of_empty_log(leader: Purged) -> Self {
        Self(Some(leader.edition))
    }

    /// Whether a log that ends at `end` may take this leader's entries.
    pub(super) fn admits(&mut self, leader: Purged, end: Offset) -> bool {
        self.0.take_if(|edition| *edition != leader.edition);
        end >= leader.horizon || self.0.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn below_the_horizon_only_an_unbroken_copy_of_one_edition_goes_on() {
        let leader = Purged { horizon: Offset(10), edition: 1 };
        assert!(Source::default().admits(leader, Offset(10)));
        assert!(!Source::default().admits(leader, Offset(9)));

        let mut source = Source::of_empty_log(leader);
        assert!(source.admits(leader, Offset(3)));
        assert!(source.admits(Purged { horizon: Offset(2), edition: 7 }, Offset(3)));
        assert!(!source.admits(leader, Offset(5)), "the other leader may have sent a value that this one has deleted");
    }
}
