//! Kafka's questions about leader epochs, answered from a replica's history.

use std::cmp::Ordering;
use std::ops::Range;

use ballast_control::Offset;
use ballast_replication::EpochStart;
use kafka_protocol::ResponseError;

/// Compares the epoch that a client believes in, if any, with the one that this leader serves.
pub(crate) fn check_fence(claimed: i32, serving: i32) -> Result<(), ResponseError> {
    match claimed.cmp(&serving) {
        Ordering::Less if claimed >= 0 => Err(ResponseError::FencedLeaderEpoch),
        Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
        _ => Ok(()),
    }
}

/// The largest known epoch not above `asked`, and where it ends. `None` for -1 and for the future. An epoch that ended
/// before the start of `log` is no longer known.
pub(crate) fn end_of(history: &[EpochStart], asked: i32, log: Range<Offset>) -> Option<(i32, Offset)> {
    let (earlier, later) = history.split_at(history.partition_point(|start| start.kafka_epoch <= asked));
    let known = earlier.last().map_or(asked, |start| start.kafka_epoch);
    match later.first() {
        _ if asked == -1 => None,
        Some(next) if next.first <= log.start => Some((asked, log.start)),
        Some(next) => Some((known, next.first)),
        None => (known == asked).then_some((asked, log.end)),
    }
}

/// The epoch that wrote `offset`, or will. -1 if it is not known.
pub(crate) fn at(history: &[EpochStart], offset: Offset) -> i32 {
    history.iter().rfind(|start| start.first <= offset).map_or(-1, |start| start.kafka_epoch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let history = [(2, 10), (4, 20), (7, 30)].map(|(kafka_epoch, first)| EpochStart {
            epoch: Default::default(),
            kafka_epoch,
            first: Offset(first),
        });
        let end = |asked, floor| end_of(&history, asked, Offset(floor)..Offset(35)).map(|(epoch, end)| (epoch, end.0));
        for (asked, expected) in
            [(-1, None), (0, Some((0, 10))), (2, Some((2, 20))), (5, Some((4, 30))), (7, Some((7, 35))), (8, None)]
        {
            assert_eq!(end(asked, 0), expected, "{asked}");
        }
        assert_eq!([0, 3, 5].map(|asked| end(asked, 25)), [Some((0, 25)), Some((3, 25)), Some((4, 30))]);
        assert_eq!([9, 10, 29, 35].map(|offset| at(&history, Offset(offset))), [-1, 2, 4, 7]);
    }

    #[test]
    fn only_the_serving_epoch_or_none_passes_the_fence() {
        let codes = [-1, 4, 5, 6].map(|claimed| check_fence(claimed, 5).err().map(|error| error.code()));
        assert_eq!(codes, [None, Some(74), None, Some(75)]);
    }
}
