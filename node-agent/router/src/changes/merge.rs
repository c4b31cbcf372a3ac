//! Puts the shards' events into one order, and knows what has to be heard before the next can go out.

use std::collections::{BTreeMap, VecDeque};

use ballast_control::{Offset, OwnerId};
use ballast_query::Result;
use ballast_shard::{Event, Heard, Standing, Token, history_lost};

pub(super) struct Merge {
    sources: BTreeMap<OwnerId, Source>,
    /// Where the stream began. A shard that turns up later is read from here.
    origin: Token,
    /// All events up to here have been taken.
    position: Token,
    /// The highest time that a shard has reached. No client's word counts, since shards are made to reach it too.
    latest: u64,
}

#[derive(Default)]
pub(super) struct Source {
    /// All its events up to this time have been heard.
    pub(super) after: u64,
    pub(super) offset: Option<Offset>,
    events: VecDeque<Event>,
    has_more: bool,
    /// The shard is gone, and had no further events.
    has_ended: bool,
}

impl Source {
    /// The time up to which it has nothing left to take.
    fn clear_through(&self) -> u64 {
        match self.events.front() {
            Some(event) => event.token.time - 1,
            None if self.has_ended => u64::MAX,
            None => self.after,
        }
    }
}

impl Merge {
    pub(super) fn new(origin: Token, latest: u64) -> Self {
        Self { sources: BTreeMap::new(), origin, position: origin, latest }
    }

    pub(super) fn position(&self) -> Token {
        self.position
    }

    pub(super) fn latest(&self) -> u64 {
        self.latest
    }

    pub(super) fn add(&mut self, shard: OwnerId) {
        let after = self.origin.passed_on(shard);
        self.sources.entry(shard).or_insert_with(|| Source { after, has_more: true, ..Source::default() });
    }

    /// Those that have not ended.
    pub(super) fn shards(&self) -> impl Iterator<Item = OwnerId> {
        self.sources.iter().filter(|(_, source)| !source.has_ended).map(|(&shard, _)| shard)
    }

    /// The sources with no event at hand.
    pub(super) fn empty(&self) -> impl Iterator<Item = (OwnerId, &Source)> {
        self.sources.iter().filter(|(_, it)| !it.has_ended && it.events.is_empty()).map(|(&shard, it)| (shard, it))
    }

    /// Those of them that hold the others back.
    pub(super) fn lagging(&self) -> impl Iterator<Item = (OwnerId, &Source)> {
        self.empty().filter(|(_, source)| source.has_more || source.after < self.latest)
    }

    /// Whether only a new write can bring an event.
    pub(super) fn is_idle(&self) -> bool {
        self.sources.values().all(|source| source.events.is_empty() && (source.has_ended || !source.has_more))
    }

    pub(super) fn hear(&mut self, shard: OwnerId, heard: Heard) {
        heard.partners.into_iter().for_each(|partner| self.add(partner));
        self.latest = self.latest.max(heard.through);
        if let Some(source) = self.sources.get_mut(&shard) {
            (source.after, source.offset) = (source.after.max(heard.through), heard.offset);
            source.has_more = heard.has_more;
            source.events.extend(heard.events);
        }
    }

    /// Ends the sources whose shards are gone, with their logs. Each told one that stays first, so the `standings` of
    /// the rest, taken afterwards, tell up to when it had changes.
    pub(super) fn settle(&mut self, standings: &[Standing], is_gone: impl Fn(OwnerId) -> bool) -> Result<()> {
        for (&partner, &last_change) in standings.iter().flat_map(|standing| &standing.partners) {
            self.add(partner);
            if is_gone(partner) && self.sources[&partner].after < last_change {
                return Err(history_lost("a shard has been removed, with changes that the stream had not read"));
            }
        }
        self.sources.iter_mut().for_each(|(&shard, source)| source.has_ended |= is_gone(shard));
        Ok(())
    }

    /// The next event, once no shard can have an earlier one.
    pub(super) fn next(&mut self) -> Result<Option<Event>> {
        let first = self.sources.values().filter_map(|source| source.events.front()).map(|event| event.token).min();
        let is_clear = |first: &Token| self.empty().all(|(_, source)| source.after >= first.time);
        let Some(token) = first.filter(is_clear) else {
            let clear = self.sources.values().map(Source::clear_through).fold(self.latest, u64::min);
            self.position = self.position.max(Token::after(clear));
            return Ok(None);
        };
        if (token.time, token.shard) < (self.position.time, self.position.shard) {
            return Err(history_lost("a new shard has changes from before the stream heard of it"));
        }
        self.position = self.position.max(token);
        Ok(self.sources.get_mut(&token.shard).and_then(|source| source.events.pop_front()))
    }

    /// Drops all that was heard after `position`, to hear it again.
    pub(super) fn rewind(&mut self, position: Token) {
        self.position = position;
        for (&shard, source) in &mut self.sources {
            *source =
                Source { after: source.after.min(position.passed_on(shard)), has_more: true, ..Source::default() };
        }
    }

    pub(super) fn weight(&self) -> usize {
        let weigh = |event: &Event| size_of::<Event>() + event.document.len();
        self.sources.values().map(|it| size_of::<Source>() + it.events.iter().map(weigh).sum::<usize>()).sum()
    }
}

#[cfg(test)]
mod tests {
    use ballast_query::Code;
    use ballast_shard::Subject;
    use bytes::Bytes;

    use super::*;

    /// The time of each entry, and whether it is an event.
    type Log = Vec<(u64, bool)>;

    fn token(time: u64, shard: OwnerId) -> Token {
        Token { time, shard, part: Token::WHOLE }
    }

    fn answer(shard: OwnerId, log: &mut Log, after: u64, reach: u64, most: usize) -> Heard {
        if log.last().map_or(0, |entry| entry.0) < reach {
            log.push((reach, false));
        }
        let unread = log.partition_point(|entry| entry.0 <= after);
        let end = log.len().min(unread + most);
        let event = |&(time, _): &(u64, bool)| Event {
            token: token(time, shard),
            wall_time: 0,
            subject: Subject::Document,
            document: Bytes::new(),
        };
        let events = log[unread..end].iter().filter(|entry| entry.1).map(event).collect();
        let through = log[..end].last().map_or(0, |entry| entry.0);
        Heard { events, through, has_more: end < log.len(), ..Heard::default() }
    }

    fn open(origin: Token, shards: u64) -> Merge {
        let mut merge = Merge::new(origin, 0);
        (0..shards).for_each(|shard| merge.add(OwnerId(shard)));
        merge
    }

    #[test]
    fn skewed_clocks_resumes_and_rewinds_neither_repeat_nor_skip_an_event() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut logs, skews) = (vec![Log::new(); 3], [0, random.u64(..3), random.u64(..50)]);
            let (mut merge, mut seen) = (open(Token::after(0), 3), Vec::new());
            for step in 0..600 {
                let (shard, is_calm) = (random.usize(..3), step >= 300);
                match random.u8(..8) {
                    0..3 if !is_calm => {
                        let time = logs[shard].last().map_or(1, |entry| entry.0 + 1).max(step / 8 + skews[shard]);
                        logs[shard].push((time, random.bool()));
                    }
                    3 if !is_calm => merge = open(merge.position(), 3),
                    4 if !is_calm => merge.rewind(merge.position()),
                    _ => {
                        let asked = merge.empty().find(|(id, _)| id.0 == shard as u64).map(|(id, it)| (id, it.after));
                        if let Some((id, after)) = asked {
                            merge.hear(id, answer(id, &mut logs[shard], after, merge.latest(), random.usize(1..6)));
                        }
                    }
                }
                let wanted = if is_calm { usize::MAX } else { random.usize(..3) };
                seen.extend(std::iter::from_fn(|| merge.next().unwrap()).take(wanted).map(|event| event.token));
            }
            let events = |(shard, log): (u64, &Log)| -> Vec<_> {
                log.iter().filter(|entry| entry.1).map(|entry| token(entry.0, OwnerId(shard))).collect()
            };
            let mut expected: Vec<_> = (0..).zip(&logs).flat_map(events).collect();
            expected.sort();
            assert_eq!(seen, expected, "seed {seed}");
        }
    }

    #[test]
    fn a_removed_shard_ends_a_stream_only_if_it_had_more() {
        let (kept, gone) = (OwnerId(0), OwnerId(1));
        let standings = [Standing { time: 20, partners: [(gone, 10)].into() }];
        let settle = |time| {
            let mut merge = open(Token::after(time), 1);
            merge.settle(&standings, |shard| shard == gone).map(|()| merge.shards().collect::<Vec<_>>())
        };
        assert_eq!(settle(10), Ok(vec![kept]));
        assert_eq!(settle(9).unwrap_err().code, Code::CHANGE_STREAM_HISTORY_LOST);
    }

    #[test]
    fn a_shard_that_turns_up_too_late_leaves_no_silent_gap() {
        let (old, new, mut merge) = (OwnerId(0), OwnerId(1), open(Token::after(0), 1));
        merge.hear(old, answer(old, &mut vec![(9, false)], 0, 0, 9));
        assert!(merge.next().unwrap().is_none() && merge.position() == Token::after(9));
        merge.add(new);
        merge.hear(new, answer(new, &mut vec![(5, true)], 0, 9, 9));
        assert_eq!(merge.next().unwrap_err().code, Code::CHANGE_STREAM_HISTORY_LOST);
    }
}
