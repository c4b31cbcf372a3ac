//! ApiVersions, v0-5.
//!
//! Produce is advertised from v0 though v0-2 are refused, as in Kafka 4: older librdkafka compresses only then.

use ballast_control::{ClusterId, NodeId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Api, Asked, Call};
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

/// Each at its one level. Clients switch to KIP-890's second part by this, and not by the ranges of versions.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

pub(super) async fn answer(Asked { broker, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    answer_as(broker.host.catalog().cluster(), broker.host.node(), call, body)
}

/// A new node does not know its cluster yet.
pub(super) fn answer_as(cluster: Option<ClusterId>, node: NodeId, call: Call, body: Reader) -> Result<Output, Hangup> {
    let own = Api::find(call.key as i16, call.version)?;
    if !own.versions.contains(&call.version) {
        // The one layout that every client can read.
        let refusal = ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
        return Call { version: 0, ..call }.reply(&refusal.with_api_keys(vec![advertised(own)]));
    }
    let request: ApiVersionsRequest = call.decode(body)?;
    // The address that the client has for a node now leads to another (KIP-1242).
    if let Some(meant) = request.cluster_id
        && (request.node_id != node.0 as i32 || cluster.is_some_and(|cluster| cluster.to_string() != *meant))
    {
        return call.reply(&ApiVersionsResponse::default().with_error_code(ResponseError::RebootstrapRequired.code()));
    }
    let mut response = ApiVersionsResponse::default().with_api_keys(Api::all().map(advertised).collect());
    for (name, level) in FEATURES {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        response.supported_features.push(supported.with_min_version(level).with_max_version(level));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        response.finalized_features.push(finalized.with_min_version_level(level).with_max_version_level(level));
    }
    call.reply(&response.with_finalized_features_epoch(1))
}

fn advertised(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(if api.key == ApiKey::Produce { 0 } else { *api.versions.start() })
        .with_max_version(*api.versions.end())
}

#[cfg(test)]
mod tests {
    use super::super::samples::{handled, response};
    use super::*;

    fn answer(call: Call, body: Reader) -> Result<Output, Hangup> {
        answer_as(Some(ClusterId(7)), NodeId(1), call, body)
    }

    #[test]
    fn a_client_that_meant_another_node_or_cluster_is_sent_back_to_its_bootstrap_servers() {
        let codes = [(7, 1), (7, 2), (8, 1)].map(|(cluster, node)| {
            let cluster = Some(ClusterId(cluster).to_string().into());
            let request = ApiVersionsRequest::default().with_cluster_id(cluster).with_node_id(node);
            response::<ApiVersionsResponse>(handled(&request, 5, answer), 0, 5).error_code
        });
        assert_eq!(codes, [0, 129, 129]);
    }

    #[test]
    fn a_version_too_new_is_told_the_range_in_the_oldest_layout() {
        let ask = |version: i16, layout| -> (i16, Vec<_>) {
            let answer = |call, body| answer(Call { version, ..call }, body);
            let reply: ApiVersionsResponse =
                response(handled(&ApiVersionsRequest::default(), version.min(5), answer), 0, layout);
            (
                reply.error_code,
                reply.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect(),
            )
        };
        assert_eq!(ask(6, 0), (35, vec![(18, 0, 5)]));
        for version in 0..=5 {
            let (code, apis) = ask(version, version);
            assert_eq!((code, apis[0], apis.len()), (0, (0, 0, 13), Api::all().count()));
        }
    }
}
