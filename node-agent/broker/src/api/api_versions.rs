//! ApiVersions, v0-4.
//!
//! Produce is advertised from v0 though v0-2 are refused, as in Kafka 4: older librdkafka compresses only then.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Api, Call};
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

/// Each at its one level. Clients switch to KIP-890's second part by this, and not by the ranges of versions.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

pub(super) fn answer(call: Call, body: Reader) -> Result<Output, Hangup> {
    let own = Api::find(call.key as i16, call.version)?;
    if !own.versions.contains(&call.version) {
        // The one layout that every client can read.
        let refusal = ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
        return Call { version: 0, ..call }.reply(&refusal.with_api_keys(vec![advertised(own)]));
    }
    call.decode::<ApiVersionsRequest>(body)?;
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

    #[test]
    fn a_version_too_new_is_told_the_range_in_the_oldest_layout() {
        let ask = |version, layout| -> (i16, Vec<_>) {
            let reply: ApiVersionsResponse =
                response(handled(&ApiVersionsRequest::default(), version, answer), 0, layout);
            (
                reply.error_code,
                reply.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect(),
            )
        };
        assert_eq!(ask(5, 0), (35, vec![(18, 0, 4)]));
        for version in 0..=4 {
            let (code, apis) = ask(version, version);
            assert_eq!((code, apis[0], apis.len()), (0, (0, 0, 13), Api::all().count()));
        }
    }
}
