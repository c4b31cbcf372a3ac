//! The Fetch response, written by hand so that records stay in their files.

use ballast_control::Offset;
use ballast_control::catalog::Node;
use ballast_log::Span;
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;

use crate::api::Call;
use crate::connection::Output;
use crate::error::Hangup;
use crate::leaders::{Hint, rack};
use crate::topics::TopicKey;
use crate::wire::Layout;

#[derive(Default)]
pub(super) struct Response<'a> {
    pub(super) error: Option<ResponseError>,
    pub(super) is_read_committed: bool,
    pub(super) topics: Vec<(&'a TopicKey, Vec<Fetched>)>,
    pub(super) endpoints: Vec<&'a Node>,
}

/// The answer for one partition.
#[derive(Default)]
pub(super) struct Fetched {
    pub(super) index: i32,
    pub(super) error: Option<ResponseError>,
    /// The log's start and its high watermark.
    pub(super) bounds: Option<(Offset, Offset)>,
    /// The epoch after which the client's records are not the leader's, and its end.
    pub(super) diverging: Option<(i32, Offset)>,
    pub(super) hint: Option<Hint>,
    pub(super) records: Records,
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

impl Response<'_> {
    pub(super) fn encode(self, call: Call) -> Result<Output, Hangup> {
        let layout = Layout { flexible: call.is_flexible() };
        call.frame(|output| {
            let throttle_ms = 0;
            output.bytes.put_i32(throttle_ms);
            if call.version >= 7 {
                let no_session = 0;
                output.bytes.put_i16(self.error.map_or(0, |error| error.code()));
                output.bytes.put_i32(no_session);
            }
            layout.put_length(&mut output.bytes, Some(self.topics.len()));
            for (key, partitions) in self.topics {
                match key {
                    TopicKey::Name(name) => layout.put_string(&mut output.bytes, Some(name)),
                    TopicKey::Id(id) => output.bytes.put_slice(id.as_bytes()),
                }
                layout.put_length(&mut output.bytes, Some(partitions.len()));
                for partition in partitions {
                    partition.encode(output, call.version, layout, self.is_read_committed);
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
    fn encode(self, output: &mut Output, version: i16, layout: Layout, is_read_committed: bool) {
        let (log_start, high_watermark) = self.bounds.map_or((-1, -1), |(start, end)| (start.0 as i64, end.0 as i64));
        let (last_stable, aborted_transactions, preferred_replica) =
            (high_watermark, is_read_committed.then_some(0), -1);
        let out = &mut output.bytes;
        out.put_i32(self.index);
        out.put_i16(self.error.map_or(0, |error| error.code()));
        out.put_i64(high_watermark);
        out.put_i64(last_stable);
        if version >= 5 {
            out.put_i64(log_start);
        }
        layout.put_length(out, aborted_transactions);
        if version >= 11 {
            out.put_i32(preferred_replica);
        }
        layout.put_length(out, Some(self.records.size()));
        match self.records {
            Records::Copied(bytes) => out.put_slice(&bytes),
            Records::InFile(span) => output.push_span(span),
        }
        let structure = |first: &[u8], second: &[u8]| [first, second, &[0]].concat();
        let diverging = self.diverging.map(|(epoch, end)| structure(&epoch.to_be_bytes(), &end.0.to_be_bytes()));
        let leader = self.hint.map(|hint| structure(&hint.node.0.to_be_bytes(), &hint.epoch.to_be_bytes()));
        layout.put_tags(&mut output.bytes, &[diverging, leader]);
    }
}

fn encode_endpoints(nodes: &[&Node], layout: Layout) -> Vec<u8> {
    let mut out = Vec::new();
    layout.put_length(&mut out, Some(nodes.len()));
    for node in nodes {
        out.put_u32(node.id.0);
        layout.put_string(&mut out, Some(&node.client_host));
        out.put_i32(node.kafka_port.into());
        layout.put_string(&mut out, rack(node));
        layout.put_tags(&mut out, &[]);
    }
    out
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use ballast_control::NodeId;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, NodeEndpoint, PartitionData};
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
        tokio::spawn(async move { output.send(&server, &Budget::new(1 << 20).open_account()).await.unwrap() });
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        received
    }

    /// Records from memory, records from a file, a divergence and a hint, in our terms and in the crate's.
    fn partitions(version: i16, is_read_committed: bool, stored: &Bytes) -> (Vec<Fetched>, Vec<PartitionData>) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(stored).unwrap();
        let span = Span { file: Arc::new(file), position: 3, length: stored.len() - 5 };
        let bounds = Some((Offset(2), Offset(9)));
        let ours = vec![
            Fetched { index: 1, bounds, records: Records::Copied("small".into()), ..Default::default() },
            Fetched { index: 1, bounds, records: Records::InFile(span), ..Default::default() },
            Fetched { index: 1, bounds, diverging: (version >= 12).then_some((3, Offset(4))), ..Default::default() },
            Fetched {
                error: Some(ResponseError::NotLeaderOrFollower),
                hint: (version >= 16).then_some(Hint { node: NodeId(5), epoch: 6 }),
                ..Default::default()
            },
        ];
        let empty = PartitionData::default().with_aborted_transactions(is_read_committed.then(Vec::new));
        let led = empty
            .clone()
            .with_partition_index(1)
            .with_log_start_offset(2)
            .with_high_watermark(9)
            .with_last_stable_offset(9);
        let mut theirs = vec![
            led.clone().with_records(Some("small".into())),
            led.clone().with_records(Some(stored.slice(3..stored.len() - 2))),
            led,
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
        let node = Node {
            id: NodeId(5),
            pool: String::new(),
            zone: "zone".into(),
            labels: Default::default(),
            peer_address: String::new(),
            client_host: "host".into(),
            kafka_port: 9092,
            mongo_port: 0,
        };
        let endpoint = NodeEndpoint::default().with_node_id(5.into()).with_host("host".into()).with_port(9092);
        for version in versions(ApiKey::Fetch) {
            // The newest gets more than a socket takes at once.
            let stored = Bytes::from(b"0123456".repeat(if version == 18 { 1 << 20 } else { 50 }));
            let key = if version >= 13 { TopicKey::Id(Uuid::from_u128(9)) } else { TopicKey::Name("orders".into()) };
            let (is_read_committed, endpoints) = (version % 2 == 0, usize::from(version >= 16));
            let (ours, theirs) = partitions(version, is_read_committed, &stored);
            let call = Call { key: ApiKey::Fetch, version, correlation_id: 7 };
            let ours = Response {
                error: None,
                is_read_committed,
                topics: vec![(&key, ours)],
                endpoints: vec![&node; endpoints],
            };
            let topic = FetchableTopicResponse::default().with_topic(key.name()).with_topic_id(key.id());
            let theirs = FetchResponse::default()
                .with_responses(vec![topic.with_partitions(theirs)])
                .with_node_endpoints(vec![endpoint.clone().with_rack(Some("zone".into())); endpoints]);
            let sent = through_a_socket(ours.encode(call).unwrap()).await;
            assert!(sent == call.reply(&theirs).unwrap().bytes, "v{version}");
        }
    }
}
