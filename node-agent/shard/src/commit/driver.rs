//! The router's half of a commit across shards. It may stop at any point: the shards then settle the rest.

use ballast_control::OwnerId;
use ballast_query::Code;
use bytes::Bytes;
use futures::future::join_all;

use crate::protocol::{
    Concern, Decision, Failure, Outcome, Phase, Report, Statement, Step, Stepped, Txn, Write, Written,
};

/// Reaches the leaders of shards.
pub trait Courier: Sync {
    /// One try.
    fn deliver(&self, shard: OwnerId, write: &Write) -> impl Future<Output = Result<Written, Failure>> + Send;

    /// One try.
    fn step(&self, shard: OwnerId, step: &Step) -> impl Future<Output = Result<Stepped, Failure>> + Send;

    /// As many tries as a client should wait for.
    fn insist(&self, shard: OwnerId, step: &Step) -> impl Future<Output = Result<Stepped, Failure>> + Send {
        self.step(shard, step)
    }
}

/// How far a commit got.
#[derive(Debug, Default, PartialEq)]
pub struct Prefix {
    /// The statements with lower numbers are done. The others are safe to send again.
    pub cut: u32,
    /// The write concern was not met in time.
    pub timed_out: bool,
}

/// Inserts each shard's documents, up to the first of all that fails or would have to wait. The caller sends that one
/// by itself to learn why. After an error, any prefix may be inserted.
pub async fn insert_in_order(courier: &impl Courier, mut writes: Vec<(OwnerId, Write)>) -> Result<Prefix, Failure> {
    // The coordinator's documents are logged only once.
    writes.sort_by_key(|(_, write)| write.statements.len());
    let Some((coordinator, mut own)) = writes.pop() else { return Ok(Prefix::default()) };
    let Ok(Stepped { report: Report::Begun(txn), .. }) = courier.step(coordinator, &Step::Begin).await else {
        return Ok(Prefix::default());
    };
    for (_, write) in &mut writes {
        (write.phase, write.concern) = (Phase::Prepare { txn, is_arrival: false }, Concern::default());
    }
    let prepared = join_all(writes.iter().map(|(shard, write)| courier.deliver(*shard, write))).await;
    let stops = writes.iter().zip(prepared).filter_map(|((_, write), done)| stop(write, &done.unwrap_or_default()));
    let limit = stops.min().unwrap_or(u32::MAX);
    own.statements.retain(|(number, _)| *number < limit);
    let participants = writes.iter().map(|(shard, _)| *shard).collect();
    own.phase = Phase::Decide(txn, Decision { cut: limit, participants });
    let decided = courier.deliver(coordinator, &own).await;
    let mut prefix = match &decided {
        Ok(written) => Prefix { cut: stop(&own, written).unwrap_or(limit), timed_out: written.timed_out },
        Err(_) => close(courier, txn, own.concern).await?.0,
    };
    let finishes = writes.iter().map(|(shard, write)| {
        let gains = write.statements.first().is_some_and(|(first, _)| *first < prefix.cut);
        finish(courier, *shard, txn, gains.then_some(prefix.cut), own.concern, 0)
    });
    for timed_out in join_all(finishes).await {
        prefix.timed_out |= timed_out?;
    }
    match decided {
        // Whatever was inserted has gone with the collection.
        Err(Failure::Error(error)) if error.code == Code::NAMESPACE_NOT_FOUND => Ok(prefix),
        // A decision that was forgotten looks like none, and only receipts would tell the two apart.
        Err(failure @ (Failure::Unknown | Failure::Error(_))) if prefix.cut == 0 && own.retry.is_none() => Err(failure),
        _ => Ok(prefix),
    }
}

/// Takes the document of [`Outcome::Leaving`] to `destination`. `origin` is the retryable write whose statement `number`
/// gave that answer. After [`Failure::Error`] the statement has failed. After any other failure it must be sent again,
/// and then either gets its first answer or starts afresh.
pub async fn complete_move(
    courier: &impl Courier,
    (origin, number): (&Write, u32),
    (txn, document): (Txn, Bytes),
    destination: OwnerId,
) -> Result<Written, Failure> {
    let arrival = origin.with(Phase::Prepare { txn, is_arrival: true }, vec![(number, Statement::Insert(document))]);
    // The coordinator has the receipt, and has validated the document against its old version.
    let arrival = Write { retry: None, bypass_validation: true, concern: Concern::default(), ..arrival };
    let prepared = courier.deliver(destination, &arrival).await;
    let verdict = prepared.and_then(|mut written| match written.outcomes.pop() {
        Some(Outcome::Failed(error)) => Ok(Err(error)),
        Some(Outcome::Moved(forwards)) => Err(Failure::Moved(forwards)),
        Some(_) => Ok(Ok(())),
        None => Err(Failure::Blocked),
    });
    let decided = match verdict {
        Ok(verdict) => {
            let decide = Phase::Decide(txn, Decision { cut: number + 1, participants: vec![destination] });
            let depart = origin.with(decide, vec![(number, Statement::Depart(verdict))]);
            courier.deliver(txn.coordinator, &depart).await.map(|written| (stop(&depart, &written), written))
        }
        Err(failure) => Err(failure),
    };
    match decided {
        Ok((stopped, mut written)) => {
            let cut = stopped.is_none().then_some(number + 1);
            written.timed_out |= finish(courier, destination, txn, cut, origin.concern, written.time).await?;
            if written.outcomes.is_empty() { Err(Failure::Blocked) } else { Ok(written) }
        }
        Err(failure) => {
            let (Prefix { cut, .. }, time) = close(courier, txn, Concern::default()).await?;
            finish(courier, destination, txn, (cut > number).then_some(cut), origin.concern, time).await?;
            Err(failure)
        }
    }
}

/// The number of the first statement that did not get done.
fn stop(write: &Write, written: &Written) -> Option<u32> {
    let done = written.outcomes.iter().take_while(|outcome| !outcome.stops()).count();
    write.statements.get(done).map(|(number, _)| *number)
}

/// Also gives the coordinator's cluster time.
async fn close(courier: &impl Courier, txn: Txn, concern: Concern) -> Result<(Prefix, u64), Failure> {
    match courier.insist(txn.coordinator, &Step::Close(txn, concern)).await? {
        Stepped { report: Report::Closed { cut }, timed_out, time } => Ok((Prefix { cut, timed_out }, time)),
        _ => Err(Failure::Unknown),
    }
}

/// `cut` is `None` if it commits nothing on this shard, which then need not be waited for. Tells whether the write
/// concern timed out.
async fn finish(
    courier: &impl Courier,
    shard: OwnerId,
    txn: Txn,
    cut: Option<u32>,
    concern: Concern,
    after: u64,
) -> Result<bool, Failure> {
    let Some(cut) = cut else {
        courier.step(shard, &Step::Finish(vec![(txn, 0)], Concern::default(), 0)).await.ok();
        return Ok(false);
    };
    Ok(courier.insist(shard, &Step::Finish(vec![(txn, cut)], concern, after)).await?.timed_out)
}
