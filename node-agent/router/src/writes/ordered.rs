//! Ordered inserts that alternate between shards, as they do under a hashed key.

use std::collections::BTreeMap;

use ballast_query::Result;
use ballast_shard::{Acknowledgement, Outcome, Statement, insert_in_order};

use super::batch::Batch;
use super::queue::Routed;

/// The most that one commit across shards takes.
const MAX_DOCUMENTS: usize = 16_384;
const MAX_BYTES: usize = 8 << 20;
/// Such a commit waits for three syncs in a row, so fewer changes of shard than this are quicker one by one.
const MIN_RUNS: usize = 4;
/// It also logs most documents twice, which for longer runs costs more than waiting for each.
const MAX_RUN_BYTES: usize = 128 << 10;

impl Batch<'_> {
    pub(super) async fn insert_across_shards(&mut self, mut left: &[Routed]) -> Result<()> {
        let mut window = MAX_DOCUMENTS;
        let waits = self.options.concern.concern.wait_for != Acknowledgement::Appended;
        let may_group = self.has_leaders() || (waits && self.options.retry.is_some());
        while !left.is_empty() && !self.is_interrupted() {
            let is_late = self.options.deadline.is_some_and(|deadline| deadline <= tokio::time::Instant::now());
            let together = together(&left[..left.len().min(window)]).filter(|_| !is_late && may_group);
            window = MAX_DOCUMENTS.min(2 * window);
            if let Some(together) = together {
                let done = match self.has_leaders() {
                    true => self.commit_together(together).await?,
                    false => self.confirm_together(together).await?,
                };
                left = &left[done..];
                if done == together.len() || self.is_interrupted() {
                    continue;
                }
                // Otherwise a batch that is stopped often would be prepared over and over.
                window = 2 * done + 2 * MIN_RUNS;
            }
            // Alone, an insert can wait for a key and gets its error.
            let run = runs(left).next().unwrap_or_default();
            self.send(run.to_vec()).await?;
            left = &left[run.len()..];
        }
        Ok(())
    }

    /// Gives the number of inserts that are done.
    async fn commit_together(&mut self, inserts: &[Routed]) -> Result<usize> {
        let inserted = insert_in_order(self.router, self.writes_of(inserts.iter().cloned())).await;
        let prefix = inserted.map_err(|failure| self.router.explain_failure(inserts[0].shard, failure))?;
        let done = inserts.partition_point(|insert| insert.number < prefix.cut);
        self.tally.timed_out |= prefix.timed_out;
        inserts[..done].iter().for_each(|insert| self.tally.add(insert.number, Outcome::ONE_CHANGE));
        Ok(done)
    }

    /// The same without leaders. After a shard's first run, which meets all earlier writes, that copy takes the rest
    /// in turn. They are then retried all at once under the client's concern, which holds on whichever copy that reaches.
    async fn confirm_together(&mut self, inserts: &[Routed]) -> Result<usize> {
        let (mut levelled, mut done) = (BTreeMap::new(), 0);
        for run in runs(inserts) {
            let mut write = self.write_of(run.iter().map(|insert| (insert.number, insert.statement.clone())).collect());
            write.levelled = levelled.get(&run[0].shard).copied();
            let written = self.write(run[0].shard, &write).await?.unwrap_or_default();
            levelled.extend(written.copy.map(|copy| (run[0].shard, copy)));
            let inserted = written.outcomes.iter().take_while(|&outcome| *outcome == Outcome::ONE_CHANGE).count();
            done += inserted;
            if inserted < run.len() {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        self.send(inserts[..done].to_vec()).await.map(|()| done)
    }
}

fn runs(inserts: &[Routed]) -> impl Iterator<Item = &[Routed]> {
    inserts.chunk_by(|one, next| one.shard == next.shard)
}

/// The first inserts, if a commit across shards is the quicker way for them.
fn together(inserts: &[Routed]) -> Option<&[Routed]> {
    let mut bytes = 0;
    let fitting = inserts.iter().take_while(|insert| {
        let has_room = bytes < MAX_BYTES;
        if let (true, Statement::Insert(new)) = (has_room, &insert.statement) {
            bytes += new.len();
        }
        has_room
    });
    let inserts = &inserts[..fitting.count()];
    let runs = runs(inserts).count();
    (runs >= MIN_RUNS && bytes / runs <= MAX_RUN_BYTES).then_some(inserts)
}

#[cfg(test)]
mod tests {
    use ballast_control::OwnerId;

    use super::*;

    #[test]
    fn only_many_short_runs_are_committed_together() {
        let taken = |count: u32, run: u32, bytes: usize| {
            let statement = Statement::Insert(vec![0; bytes].into());
            let insert = |number: u32| Routed {
                shard: OwnerId((number / run % 2).into()),
                number,
                statement: statement.clone(),
            };
            together(&(0..count).map(insert).collect::<Vec<_>>()).map(<[_]>::len)
        };
        assert_eq!([taken(3, 1, 100), taken(1000, 500, 100), taken(100, 1, 255 << 10)], [None; 3]);
        assert_eq!([taken(1000, 1, 100), taken(10_000, 1, 1024)], [Some(1000), Some(8192)]);
    }
}
