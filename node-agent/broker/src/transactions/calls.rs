//! What brokers ask of each other for transactions. A node answers its own calls without a socket.

use std::sync::Arc;

use ballast_control::{GroupId, NodeId, envelope};
use ballast_replication::Callee;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::markers::WriteMarkers;
use super::pass::Admit;
use super::release::Release;
use crate::Broker;

const FORMAT: u16 = 1;

/// Every call may be repeated, and may be carried out after its caller has given up.
pub(super) trait Call: Sized {
    type Answer: Serialize + DeserializeOwned;

    fn into_message(self) -> Message;

    fn answer(self, broker: &Broker) -> impl Future<Output = Result<Self::Answer, ResponseError>> + Send;
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Admit(Admit),
    WriteMarkers(WriteMarkers),
    Release(Release),
}

pub(super) async fn call<C: Call>(broker: &Broker, node: NodeId, call: C) -> Result<C::Answer, ResponseError> {
    if node == broker.host.node() {
        return call.answer(broker).await;
    }
    let request = envelope::seal(FORMAT, &call.into_message());
    let reply = broker.host.call(node, Callee::Broker, request.into()).await.or(Err(CoordinatorNotAvailable))?;
    let answer: Result<C::Answer, i16> = envelope::open(FORMAT, &reply).or(Err(CoordinatorNotAvailable))?;
    answer.map_err(|code| ResponseError::try_from_code(code).unwrap_or(CoordinatorNotAvailable))
}

/// Calls the coordinator that leads `partition` of `__transaction_state`.
pub(super) async fn call_coordinator<C: Call>(
    broker: &Broker,
    partition: GroupId,
    request: C,
) -> Result<C::Answer, ResponseError> {
    if broker.host.leader(partition).is_none() {
        broker.leaders.await_elections(vec![partition]).await;
    }
    call(broker, broker.host.leader(partition).ok_or(CoordinatorNotAvailable)?.node, request).await
}

pub(super) fn serve(broker: Arc<Broker>) {
    broker.host.clone().serve_calls(Callee::Broker, move |request| {
        let broker = broker.clone();
        async move {
            let reply = match envelope::open(FORMAT, &request) {
                Ok(Message::Admit(call)) => reply(&broker, call).await,
                Ok(Message::WriteMarkers(call)) => reply(&broker, call).await,
                Ok(Message::Release(call)) => reply(&broker, call).await,
                Err(error) => {
                    tracing::warn!(%error, "cannot read another broker's call");
                    Vec::new()
                }
            };
            bytes::Bytes::from(reply)
        }
    });
}

async fn reply(broker: &Broker, call: impl Call) -> Vec<u8> {
    envelope::seal(FORMAT, &call.answer(broker).await.map_err(|error| error.code()))
}
