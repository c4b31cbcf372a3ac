//! Where each reply keeps its error codes, so that failed requests can be counted.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

pub(super) trait Verdict: Encodable {
    fn has_error(&self) -> bool;
}

macro_rules! any_code {
    ($it:expr, $code:ident) => { $it.$code != 0 };
    ($it:expr, $list:ident $($rest:ident)+) => { $it.$list.iter().any(|it| any_code!(it, $($rest)+)) };
}

/// A path leads through lists to a code.
macro_rules! verdicts {
    ($($reply:ty: $($($field:ident).+),+;)+) => {
        $(impl Verdict for $reply {
            fn has_error(&self) -> bool {
                $(any_code!(self, $($field)+))||+
            }
        })+
    };
}

verdicts! {
    AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxnResponse: results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    ApiVersionsResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    CreatePartitionsResponse: results.error_code;
    create_topics_response::CreatableTopicResult: error_code;
    DeleteGroupsResponse: results.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopicsResponse: responses.error_code;
    DescribeClusterResponse: error_code;
    describe_configs_response::DescribeConfigsResult: error_code;
    DescribeGroupsResponse: groups.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    DescribeTopicPartitionsResponse: topics.error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse: error_code;
    FetchResponse: error_code, responses.partitions.error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    HeartbeatResponse: error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerIdResponse: error_code;
    JoinGroupResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    ListConfigResourcesResponse: error_code;
    ListGroupsResponse: error_code;
    ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    ListTransactionsResponse: error_code;
    MetadataResponse: topics.error_code, topics.partitions.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetchResponse: error_code, topics.partitions.error_code, groups.error_code, groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    ProduceResponse: responses.partition_responses.error_code;
    SaslAuthenticateResponse: error_code;
    SaslHandshakeResponse: error_code;
    SyncGroupResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}
