//! The Fetch response, written by hand so that records stay in their files.

use ballast_control::{NodeId, Offset};
use ballast_log::Span;
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;

use super::request::PartitionKey;
use crate::api::Call;
use crate::connection::Output;
use crate::error::Hangup;
use crate::leaders::Hint;
use crate::listener::Address;
use crate::partition::Aborted;
use crate::topics::TopicKey;
use crate::wire::Layout;

#[derive(Default)]
pub(super) struct Response {
    pub(super) error: Option<ResponseError>,
    /// 0 if there is no session.
    pub(super) session_id: i32,
    pub(super) partitions: Vec<(PartitionKey, Fetched)>,
    pub(super) endpoints: Vec<Address>,
}

/// The answer for one partition.
#[derive(Default)]
pub(super) struct Fetched {
    pub(super) error: Option<ResponseError>,
    pub(super) bounds: Option<Bounds>,
    /// The epoch after which the client's records are not the leader's, and its end.
    pub(super) diverging: Option<(i32, Offset)>,
    pub(super) hint: Option<Hint>,
    /// The replica that the client should read from instead.
    pub(super) preferred: Option<NodeId>,
    /// Under read_committed, the aborted transactions among the records.
    pub(super) aborted: Option<Vec<Aborted>>,
    pub(super) records: Records,
    /// Whether it has records for which the reply had no room.
    pub(super) is_left_out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub(super) log_start: Offset,
    pub(super) last_stable: Offset,
    pub(super) high_watermark: Offset,
}

pub(super) enum Records {
    Copied(Bytes),
    InFile(Span),
}

impl Default for Records {
    fn default() -> Self {
        Self::Copied(Bytes::new())
    }
}

impl Records {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::InFile(span) => span.length,
        }
    }
}

impl Response {
    pub(super) fn encode(self, call: Call) -> Result<Output, Hangup> {
        let layout = Layout { flexible: call.is_flexible() };
        call.frame(|output| {
            output.has_error = self.error.is_some() || self.partitions.iter().any(|(_, one)| one.error.is_some());
            let throttle_ms = 0;
            output.bytes.put_i32(throttle_ms);
            if call.version >= 7 {
                output.bytes.put_i16(self.error.map_or(0, |error| error.code()));
                output.bytes.put_i32(self.session_id);
            }
            let topics = self.partitions.chunk_by(|(one, _), (next, _)| one.topic == next.topic);
            layout.put_length(&mut output.bytes, Some(topics.clone().count()));
            for partitions in topics {
                match &partitions[0].0.topic {
                    TopicKey::Name(name) => layout.put_string(&mut output.bytes, Some(name)),
                    TopicKey::Id(id) => output.bytes.put_slice(id.as_bytes()),
                }
                layout.put_length(&mut output.bytes, Some(partitions.len()));
                for (key, fetched) in partitions {
                    output.bytes.put_i32(key.index);
                    fetched.encode(output, call.version, layout);
                }
                layout.put_tags(&mut output.bytes, &[]);
            }
            let endpoints = (!self.endpoints.is_empty()).then(|| encode_endpoints(&self.endpoints, layout));
            layout.put_tags(&mut output.bytes, &[endpoints]);
            Ok(())
        })
    }
}

impl Fetched {
    /// Whether it holds more than bounds, and so would be sent again if the client asked the same.
    pub(super) fn has_content(&self) -> bool {
        self.records.size() > 0 || self.error.is_some() || self.diverging.is_some() || self.preferred.is_some()
    }

    fn encode(&self, output: &mut Output, version: i16, layout: Layout) {
        let bound = |of: fn(Bounds) -> Offset| self.bounds.map_or(-1, |bounds| of(bounds).0 as i64);
        let out = &mut output.bytes;
        out.put_i16(self.error.map_or(0, |error| error.code()));
        out.put_i64(bound(|bounds| bounds.high_watermark));
        out.put_i64(bound(|bounds| bounds.last_stable));
        if version >= 5 {
            out.put_i64(bound(|bounds| bounds.log_start));
        }
        layout.put_length(out, self.aborted.as_ref().map(Vec::len));
        for aborted in self.aborted.iter().flatten() {
            out.put_i64(aborted.producer_id);
            out.put_u64(aborted.first.0);
            layout.put_tags(out, &[]);
        }
        if version >= 11 {
            out.put_i32(self.preferred.map_or(-1, |node| node.0 as i32));
        }
        layout.put_length(out, Some(self.records.size()));
        match &self.records {
            Records::Copied(bytes) => out.put_slice(bytes),
            Records::InFile(span) => output.push_span(span.clone()),
        }
        let structure = |first: &[u8], second: &[u8]| [first, second, &[0]].concat();
        let diverging = self.diverging.map(|(epoch, end)| structure(&epoch.to_be_bytes(), &end.0.to_be_bytes()));
        let leader = self.hint.map(|hint| structure(&hint.node.0.to_be_bytes(), &hint.epoch.to_be_bytes()));
        layout.put_tags(&mut output.bytes, &[diverging, leader]);
    }
}

fn encode_endpoints(nodes: &[Address], layout: Layout) -> Vec<u8> {
    let mut out = Vec::new();
    layout.put_length(&mut out, Some(nodes.len()));
    for node in nodes {
        out.put_i32(node.id.0);
        layout.put_string(&mut out, Some(&node.host));
        out.put_i32(node.port);
        layout.put_string(&mut out, node.rack.as_deref());
        layout.put_tags(&mut out, &[]);
    }
    out
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, NodeEndpoint, PartitionData,
    };
    use kafka_protocol::messages::{ApiKey, FetchResponse};
    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpStream};
    use uuid::Uuid;

    use super::*;
    use crate::api::samples::versions;
    use crate::connection::Budget;

    async fn through_a_socket(output: Output) -> Vec<u8> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (server, _) = listener.accept().await.unwrap();
        let mut server = ballast_control::tls::WriteHalf::Plain(server.into_split().1);
        tokio::spawn(async move { output.send(&mut server, &Budget::new(1 << 20).open_account()).await.unwrap() });
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        received
    }

    /// Records from memory, records from a file, a divergence with a redirection, and a hint, in our terms and in the crate's.
    fn partitions(version: i16, stored: &Bytes) -> (Vec<Fetched>, Vec<PartitionData>) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(stored).unwrap();
        let span = Span { file: Arc::new(file), position: 3, length: stored.len() - 5, end: Offset(9) };
        let bounds = Some(Bounds { log_start: Offset(2), last_stable: Offset(8), high_watermark: Offset(9) });
        let aborted = Some(vec![Aborted { producer_id: 7, first: Offset(3), marker: Offset(5) }; 2]);
        let (diverging, preferred) = ((version >= 12).then_some((3, Offset(4))), (version >= 11).then_some(NodeId(1)));
        let ours = vec![
            Fetched { bounds, aborted, records: Records::Copied("small".into()), ..Default::default() },
            Fetched { bounds, records: Records::InFile(span), ..Default::default() },
            Fetched { bounds, diverging, preferred, ..Default::default() },
            Fetched {
                error: Some(ResponseError::NotLeaderOrFollower),
                hint: (version >= 16).then_some(Hint { node: NodeId(5), epoch: 6 }),
                ..Default::default()
            },
        ];
        let empty = PartitionData::default().with_partition_index(1).with_aborted_transactions(None);
        let led = empty.clone().with_log_start_offset(2).with_high_watermark(9).with_last_stable_offset(8);
        let aborted = AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(3);
        let mut theirs = vec![
            led.clone().with_records(Some("small".into())).with_aborted_transactions(Some(vec![aborted; 2])),
            led.clone().with_records(Some(stored.slice(3..stored.len() - 2))),
            led.with_preferred_read_replica(if version >= 11 { 1 } else { -1 }.into()),
            empty.with_error_code(6).with_high_watermark(-1),
        ];
        if version >= 12 {
            (theirs[2].diverging_epoch.epoch, theirs[2].diverging_epoch.end_offset) = (3, 4);
        }
        if version >= 16 {
            (theirs[3].current_leader.leader_id, theirs[3].current_leader.leader_epoch) = (5.into(), 6);
        }
        (ours, theirs)
    }

    #[tokio::test]
    async fn every_version_matches_the_generated_encoder() {
        let node = Address { id: 5.into(), host: "host".into(), port: 9092, rack: Some("zone".into()) };
        let endpoint = NodeEndpoint::default().with_node_id(5.into()).with_host("host".into()).with_port(9092);
        for version in versions(ApiKey::Fetch) {
            // The newest gets more than a socket takes at once.
            let stored = Bytes::from(b"0123456".repeat(if version == 18 { 1 << 20 } else { 50 }));
            let key = if version >= 13 { TopicKey::Id(Uuid::from_u128(9)) } else { TopicKey::Name("orders".into()) };
            let (session_id, endpoints) = (i32::from(version >= 7), usize::from(version >= 16));
            let (ours, theirs) = partitions(version, &stored);
            let call = Call { key: ApiKey::Fetch, version, correlation_id: 7 };
            let ours = Response {
                error: None,
                session_id,
                partitions: ours.into_iter().map(|one| (PartitionKey { topic: key.clone(), index: 1 }, one)).collect(),
                endpoints: vec![node.clone(); endpoints],
            };
            let topic = FetchableTopicResponse::default().with_topic(key.name()).with_topic_id(key.id());
            let theirs = FetchResponse::default()
                .with_session_id(session_id)
                .with_responses(vec![topic.with_partitions(theirs)])
                .with_node_endpoints(vec![endpoint.clone().with_rack(Some("zone".into())); endpoints]);
            let sent = through_a_socket(ours.encode(call).unwrap()).await;
            assert!(sent == call.reply(&theirs).unwrap().bytes, "v{version}");
        }
    }
}
