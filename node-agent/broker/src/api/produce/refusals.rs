//! Keeps a new producer's pipelined batches in order.
//!
//! A partition that does not know a producer takes any sequence number from it. If its first batch were refused, say
//! just before this node became leader, the second would overtake it. Both come over one connection, which therefore
//! remembers the refusal.

use std::collections::HashMap;
use std::hash::BuildHasher;

use ballast_log::batch::Header;

use crate::topics::TopicKey;
use crate::wire::MAX_ENTRIES;

/// The refused sequence numbers, by a hash of their producer and partition: the names belong to the request's buffer.
#[derive(Default)]
pub(in crate::api) struct Refusals(HashMap<u64, i32>);

impl Refusals {
    fn key(&self, topic: &TopicKey, partition: i32, header: &Header) -> u64 {
        self.0.hasher().hash_one((topic, partition, header.producer_id, header.producer_epoch))
    }

    /// The refused sequence number that has to come before this batch, if any.
    pub(super) fn overtaken(&self, topic: &TopicKey, partition: i32, header: &Header) -> Option<i32> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&self.key(topic, partition, header)).copied().filter(|&refused| refused < header.base_sequence)
    }

    pub(super) fn note(&mut self, topic: &TopicKey, partition: i32, header: &Header, was_refused: bool) {
        if was_refused && header.producer_id >= 0 {
            if self.0.len() >= MAX_ENTRIES {
                self.0.clear();
            }
            let refused = self.0.entry(self.key(topic, partition, header)).or_insert(i32::MAX);
            *refused = header.base_sequence.min(*refused);
        } else if !self.0.is_empty() {
            self.0.remove(&self.key(topic, partition, header));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::samples::idempotent;

    #[test]
    fn later_batches_wait_until_the_refused_one_is_in() {
        let topic = TopicKey::Name("orders".into());
        let batch = |epoch, sequence| Header::parse(&idempotent(7, epoch, sequence, 1)).unwrap();
        let mut refusals = Refusals::default();
        refusals.note(&topic, 0, &batch(0, 0), true);
        refusals.note(&topic, 0, &batch(0, 1), true);
        let overtaken = [(0, 0, 0), (0, 0, 1), (1, 0, 1), (0, 1, 1)]
            .map(|(partition, epoch, sequence)| refusals.overtaken(&topic, partition, &batch(epoch, sequence)));
        assert_eq!(overtaken, [None, Some(0), None, None]);
        refusals.note(&topic, 0, &batch(0, 0), false);
        assert_eq!(refusals.overtaken(&topic, 0, &batch(0, 1)), None);
    }
}
