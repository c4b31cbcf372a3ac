//! IncrementalAlterConfigs, v0-1.
//!
//! Only topics can be altered. Changing a setting that a user's Topic resource lists gets POLICY_VIOLATION.

use ballast_control::messages::{Alteration, Change, TopicChange};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{check_alterable, required};
use super::submit::submit;
use super::{check_resource, code_and_message, invalid, permitted, resource};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};

const THROTTLES: [&str; 3] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: IncrementalAlterConfigsRequest = call.decode(body)?;
    let check = |it: &AlterConfigsResource| check_resource(permit, it.resource_type, &it.resource_name);
    let resources = permitted(request.resources, |it| (it.resource_type, it.resource_name.clone()), check);
    let changes = resources.iter().map(|(resource, once)| once.clone().and_then(|()| change(resource))).collect();
    let outcomes = submit(broker, changes, request.validate_only, 0).await;
    let results = resources.into_iter().zip(outcomes).map(|((resource, once), outcome)| {
        let outcome = if only_clears_throttles(&resource) { once } else { outcome.map(drop) };
        let (code, message) = code_and_message(&outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    call.reply(&IncrementalAlterConfigsResponse::default().with_responses(results.collect()))
}

/// Brokers have none, but `kafka-reassign-partitions --verify` clears them all the same.
fn only_clears_throttles(it: &AlterConfigsResource) -> bool {
    let clears = |setting: &AlterableConfig| {
        THROTTLES.contains(&setting.name.as_str()) && matches!(alteration(setting), Ok((_, Alteration::Reset)))
    };
    it.resource_type == resource::BROKER && !it.configs.is_empty() && it.configs.iter().all(clears)
}

fn change(resource: &AlterConfigsResource) -> Result<Change, Failure> {
    check_alterable(resource.resource_type, resource.configs.iter().map(|setting| &setting.name))?;
    let alterations = resource.configs.iter().map(alteration).collect::<Result<_, _>>()?;
    Ok(Change::Topic(resource.resource_name.to_string(), TopicChange::AlterConfig(alterations)))
}

fn alteration(setting: &AlterableConfig) -> Result<(String, Alteration), Failure> {
    let value = || required(&setting.name, setting.value.as_ref());
    let alteration = match setting.config_operation {
        0 => Alteration::Set(value()?),
        1 => Alteration::Reset,
        2 => Alteration::Append(value()?),
        3 => Alteration::Subtract(value()?),
        other => return Err(invalid(format!("there is no operation {other} on a setting"))),
    };
    Ok((setting.name.to_string(), alteration))
}
