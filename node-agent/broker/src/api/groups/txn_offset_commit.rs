//! TxnOffsetCommit, v0-5.
//!
//! The offsets go into the log as a batch of the producer's transaction, and count once its marker follows.

use kafka_protocol::ResponseError::{InvalidTxnState, TransactionAbortable};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::offset_commit::Wishes;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::groups::{Caller, Committer, Desk};
use crate::topics::TopicKey;
use crate::transactions::{self, Writer};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, known): (TxnOffsetCommitRequest, _) = (call.decode(body)?, broker.topics()?);
    let mut wishes = Wishes::default();
    for topic in &request.topics {
        let key = TopicKey::Name(topic.name.0.clone());
        for wish in &topic.partitions {
            let position = (wish.committed_offset, wish.committed_leader_epoch);
            wishes.add(&known, permit, (&key, wish.partition_index), position, &wish.committed_metadata);
        }
    }
    wishes.forget_future_epochs(&broker.leaders);
    let writer = Writer {
        transactional_id: &request.transactional_id,
        producer_id: request.producer_id.0,
        epoch: request.producer_epoch,
        enrols: call.version >= 5,
    };
    let committer = Committer {
        caller: Caller::new(&request.member_id, &request.group_instance_id),
        epoch: request.generation_id_or_member_epoch,
        producer: Some((writer.producer_id, writer.epoch)),
        knows_member_epochs: true,
    };
    let outcome = async {
        permit.transactional_id(&request.transactional_id)?;
        wishes.check_size(&request.group_id)?;
        let desk = Desk::of(broker, permit, &request.group_id).await?;
        // A request that commits nothing must not add the group to the transaction.
        if wishes.are_all_refused() {
            return Ok(());
        }
        let refused = |failure: Failure| match failure.code {
            TransactionAbortable if call.version < 4 => InvalidTxnState,
            code => code,
        };
        let pass = transactions::pass(broker, desk.partition(), &writer).await.map_err(refused)?;
        desk.change_if(
            |locked| pass.check(locked).map_err(refused),
            &request.group_id,
            |group, step| wishes.commit(&committer, None, group, step),
        )
        .await
    };
    let outcome = outcome.await;
    let mut codes = wishes.codes(outcome);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(wish, code)| {
            TxnOffsetCommitResponsePartition::default().with_partition_index(wish.partition_index).with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    call.reply(&TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}
