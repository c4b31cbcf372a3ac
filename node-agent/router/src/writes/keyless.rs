//! A change of one document whose filter fits several shards: look for the first match, and run the change there.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::key::RangeSet;
use ballast_query::{Code, Error, Result};
use ballast_shard::{Attempt, Change, Choice, Outcome, Selection, Statement, Upsert, overlaps};
use bytes::Bytes;
use futures::future::try_join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::batch::{Batch, no_outcome};
use super::route::{Keyless, within};
use crate::failover::Answer;

/// A round is lost only to another write that got through, so this is rarely reached.
const MAX_ROUNDS: usize = 1000;

/// Writes that have lost a round take turns, by collection. Otherwise the workers of a job queue would all go for the
/// same job in each round, and all but one lose.
#[derive(Default)]
pub(crate) struct Turnstiles([Mutex<()>; 32]);

/// What the answers of all shards to a probe come to.
#[derive(Debug, PartialEq)]
enum Sighting {
    /// `bound` is the sort key of the next shard's match.
    Match {
        shard: OwnerId,
        bound: Option<Bytes>,
    },
    Nothing,
    /// It has the receipt of an earlier try, which under another chunk map may have needed no choice.
    Receipt(OwnerId),
    /// A match has changed shards meanwhile, and may have been passed on both.
    Unsure,
    Failed(Error),
}

impl Sighting {
    fn of(answers: impl IntoIterator<Item = (OwnerId, Option<Outcome>)>, took: Duration) -> Self {
        let (mut matches, mut is_sure, mut failure) = (Vec::new(), true, None);
        for (shard, answer) in answers {
            match answer {
                Some(Outcome::Found(sort_key)) => matches.push((sort_key, shard)),
                Some(Outcome::Absent(quiet)) => is_sure &= !overlaps(quiet, took),
                Some(Outcome::Done { .. } | Outcome::Upserted(_)) => return Self::Receipt(shard),
                Some(Outcome::Failed(error)) => failure = failure.or(Some(error)),
                _ => failure = failure.or(Some(no_outcome())),
            }
        }
        if let Some(error) = failure {
            return Self::Failed(error);
        }
        matches.sort_unstable();
        match matches.first() {
            Some(&(_, shard)) => Self::Match { shard, bound: matches.get(1).map(|(sort_key, _)| sort_key.clone()) },
            None if is_sure => Self::Nothing,
            None => Self::Unsure,
        }
    }
}

impl Batch<'_> {
    /// After a refusal it begins afresh, as a driver's retry would.
    pub(super) async fn run_keyless(&mut self, number: u32, keyless: Keyless) -> Result<()> {
        self.tally.had_keyless = true;
        let Turnstiles(turnstiles) = &self.router.turnstiles;
        let (mut attempt, mut turn) = (0, None);
        for _ in 0..MAX_ROUNDS {
            let (mut bound, mut upsert, mut otherwise) = (None, Upsert::Nothing, Outcome::NO_MATCH);
            let mut candidate = None;
            let Some(sighting) = self.probe(number, &keyless).await? else { return Ok(()) };
            match (sighting, &keyless.upsert) {
                (Sighting::Receipt(shard), _) => {
                    let repeat = self.write_of(vec![(number, within(keyless.change, RangeSet::default()))]);
                    return self.write(shard, &repeat).await.map(|answer| self.record(&repeat, answer));
                }
                (Sighting::Unsure, _) => continue,
                (Sighting::Match { shard, bound: next }, _) => (candidate, bound) = (Some(shard), next),
                (Sighting::Failed(error), _) if error.code == Code::MAX_TIME_MS_EXPIRED => return Err(error),
                (Sighting::Failed(error), _) => otherwise = Outcome::Failed(error),
                (Sighting::Nothing, Some(Err(error))) => otherwise = Outcome::Failed(error.clone()),
                (Sighting::Nothing, Some(Ok((home, new)))) => {
                    (candidate, upsert) = (Some(*home), Upsert::Document(new.clone()))
                }
                (Sighting::Nothing, None) => {}
            }
            let Some(choice) = self.choose(number, Choice { attempt, shard: candidate }).await? else { return Ok(()) };
            let Some(shard) = choice.shard else {
                self.tally.add(number, otherwise);
                return Ok(());
            };
            if choice.shard != candidate {
                // Its receipts have gone with its chunks, where the next probe finds them.
                if self.router.host.catalog().is_deleted(shard) {
                    attempt = choice.attempt + 1;
                    continue;
                }
                // An earlier try chose it. Either it has the answer, or this attempt ends there.
                (upsert, bound) = (Upsert::Nothing, Some(Bytes::new()));
            }
            let ranges = keyless.shards.iter().find(|(other, _)| *other == shard).map(|(_, ranges)| ranges.clone());
            let change =
                Change { upsert, attempt: Some(Attempt { number: choice.attempt, bound }), ..keyless.change.clone() };
            let write = self.write_of(vec![(number, within(change, ranges.unwrap_or_default()))]);
            let answer = self.write(shard, &write).await?;
            if !answer.as_ref().is_ok_and(|written| matches!(written.outcomes[..], [Outcome::Missed(_)])) {
                self.record(&write, answer);
                return Ok(());
            }
            attempt = choice.attempt + 1;
            if turn.is_none() {
                turn = Some(turnstiles[self.collection.id.0 as usize % turnstiles.len()].lock().await);
            }
        }
        let message = format!("other writes took the matching document {MAX_ROUNDS} times in a row");
        self.tally.add(number, Outcome::Failed(Error::new(Code::WRITE_CONFLICT, message)));
        Ok(())
    }

    /// `None` after a refusal.
    async fn probe(&mut self, number: u32, keyless: &Keyless) -> Result<Option<Sighting>> {
        let began = Instant::now();
        let probes = keyless.shards.iter().map(|(shard, ranges)| {
            let selection = Selection { ranges: ranges.clone(), ..keyless.change.selection.clone() };
            self.ask(*shard, number, Statement::Probe(Box::new(selection)))
        });
        let (answers, mut outcomes) = (try_join_all(probes).await?, Vec::new());
        for ((shard, _), answer) in keyless.shards.iter().zip(answers) {
            match answer {
                Ok(outcome) => outcomes.push((*shard, outcome)),
                Err(forwards) => self.note_refusal(&forwards),
            }
        }
        Ok((!self.refusals.is_pending).then(|| Sighting::of(outcomes, began.elapsed())))
    }

    /// A retry through any agent must go to the same shard, so the owner of the first chunk logs the choice. `None`
    /// after a refusal.
    async fn choose(&mut self, number: u32, choice: Choice) -> Result<Option<Choice>> {
        if self.options.retry.is_none() || !self.has_leaders() {
            return Ok(Some(choice));
        }
        match self.ask(self.owners.first(), number, Statement::Choose(choice)).await? {
            Ok(Some(Outcome::Chose(choice))) => Ok(Some(choice)),
            Ok(Some(Outcome::Failed(error))) => Err(error),
            Ok(_) => Err(no_outcome()),
            Err(forwards) => {
                self.note_refusal(&forwards);
                Ok(None)
            }
        }
    }

    /// Runs a statement that changes no document.
    async fn ask(&self, shard: OwnerId, number: u32, statement: Statement) -> Result<Answer<Option<Outcome>>> {
        let mut write = self.write_of(vec![(number, statement)]);
        // Without leaders, the concern also says how many replicas are read.
        if self.has_leaders() {
            write.concern = Default::default();
        }
        Ok(self.write(shard, &write).await?.and_then(|mut written| match written.outcomes.pop() {
            Some(Outcome::Moved(forwards)) => Err(forwards),
            outcome => Ok(outcome),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_matches_only_if_no_match_has_moved_meanwhile() {
        let sight =
            |answers: [Outcome; 3]| Sighting::of((0..).map(OwnerId).zip(answers.map(Some)), Duration::from_millis(8));
        let absent = |millis| Outcome::Absent(Duration::from_millis(millis));
        assert_eq!(sight([absent(10), absent(99), absent(10)]), Sighting::Nothing);
        assert_eq!(sight([absent(10), absent(9), absent(10)]), Sighting::Unsure);
        let failed = Outcome::Failed(no_outcome());
        assert_eq!(sight([failed, Outcome::ONE_CHANGE, Outcome::Found("a".into())]), Sighting::Receipt(OwnerId(1)));
        let lowest = Sighting::Match { shard: OwnerId(2), bound: Some("b".into()) };
        assert_eq!(sight([Outcome::Found("b".into()), absent(0), Outcome::Found("a".into())]), lowest);
    }
}
