//! Which epoch wrote which part of a log.

use ballast_control::{Epoch, Offset, Rank};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub epoch: Epoch,
    pub kafka_epoch: i32,
    pub first: Offset,
}

/// Rising in every field. A follower adopts its leader's whole, so it may reach past the follower's log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    entries: Vec<EpochStart>,
    last_loss: Epoch,
}

impl FromIterator<EpochStart> for History {
    fn from_iter<I: IntoIterator<Item = EpochStart>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), last_loss: Epoch::default() }
    }
}

impl History {
    pub fn entries(&self) -> &[EpochStart] {
        &self.entries
    }

    /// The latest epoch whose leader may have lacked committed entries. The default if there was none.
    pub fn last_loss(&self) -> Epoch {
        self.last_loss
    }

    pub(super) fn note_loss(&mut self, epoch: Epoch) {
        self.last_loss = epoch;
    }

    pub(super) fn ends_with(&self, epoch: Epoch) -> bool {
        self.entries.last().is_some_and(|last| last.epoch == epoch)
    }

    pub(super) fn last_epoch(&self) -> Epoch {
        self.entries.last().map(|last| last.epoch).unwrap_or_default()
    }

    /// -1 before any leader, so that the first one gets Kafka's epoch 0.
    pub(super) fn kafka_epoch(&self) -> i32 {
        self.entries.last().map_or(-1, |last| last.kafka_epoch)
    }

    pub(super) fn rank(&self, end: Offset) -> Rank {
        let reached = self.entries.iter().rev().find(|entry| entry.first <= end);
        Rank { synced: reached.map(|entry| entry.epoch).unwrap_or_default(), end }
    }

    /// Starts an epoch at the log's end. Entries at or past that describe nothing in this log.
    pub(super) fn begin(&mut self, start: EpochStart) {
        self.entries.retain(|entry| entry.first < start.first);
        self.entries.push(start);
    }

    /// How much of a log that ends at `end` is also the leader's.
    pub(super) fn shared_end(&self, end: Offset, leader: &Self) -> Offset {
        let shared = self.entries.iter().enumerate().rev().find_map(|(ours, entry)| {
            let theirs = leader.entries.binary_search_by_key(&entry.epoch, |entry| entry.epoch).ok()?;
            Some([self.entries.get(ours + 1), leader.entries.get(theirs + 1)])
        });
        shared.map_or(Offset(0), |next| next.into_iter().flatten().map(|entry| entry.first).fold(end, Offset::min))
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::Generation;

    use super::*;

    fn start((counter, first): (u64, u64)) -> EpochStart {
        let epoch = Epoch { generation: Generation(1), counter };
        EpochStart { epoch, kafka_epoch: counter as i32, first: Offset(first) }
    }

    fn history(entries: &[(u64, u64)]) -> History {
        entries.iter().copied().map(start).collect()
    }

    #[test]
    fn a_log_is_shared_until_either_side_leaves_their_last_common_epoch() {
        let leader = history(&[(1, 0), (2, 5), (5, 9)]);
        let cases: [(&[_], _, _); 6] = [
            (&[(1, 0)], 3, 3),
            (&[(1, 0)], 8, 5),
            (&[(1, 0), (3, 4)], 8, 4),
            (&[(1, 0), (2, 5), (5, 9)], 12, 12),
            (&[(1, 0), (2, 5), (4, 20)], 11, 9),
            (&[(3, 0)], 7, 0),
        ];
        for (ours, end, shared) in cases {
            assert_eq!(history(ours).shared_end(Offset(end), &leader), Offset(shared), "given {ours:?} to {end}");
        }
    }

    #[test]
    fn an_epoch_counts_for_the_rank_once_the_log_reaches_its_first_offset() {
        let history = history(&[(1, 0), (4, 6)]);
        assert_eq!(history.rank(Offset(5)).synced.counter, 1);
        assert_eq!(history.rank(Offset(6)).synced.counter, 4);
    }

    #[test]
    fn a_new_leader_forgets_epochs_that_it_holds_nothing_of() {
        let mut ours = history(&[(1, 0), (2, 5), (3, 8)]);
        ours.begin(start((4, 5)));
        assert_eq!(ours, history(&[(1, 0), (4, 5)]));
    }
}
