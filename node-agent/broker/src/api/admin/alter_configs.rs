//! AlterConfigs, v0-2.
//!
//! Only topics can be altered. Changing or leaving out a setting that a user's Topic resource lists gets
//! POLICY_VIOLATION.

use std::collections::HashSet;

use ballast_control::messages::{Change, TopicChange};
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::submit::submit;
use super::{check_resource, code_and_message, entries, invalid, permitted, resource};
use crate::api::Asked;
use crate::connection::Output;
use crate::error::{Failure, Hangup};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: AlterConfigsRequest = call.decode(body)?;
    let check = |it: &AlterConfigsResource| check_resource(permit, it.resource_type, &it.resource_name);
    let resources = permitted(request.resources, |it| (it.resource_type, it.resource_name.clone()), check);
    let changes = resources.iter().map(|(resource, once)| once.clone().and_then(|()| change(resource))).collect();
    let outcomes = submit(broker, changes, request.validate_only, 0).await;
    let results = resources.into_iter().zip(outcomes).map(|((resource, _), outcome)| {
        let (code, message) = code_and_message(&outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    call.reply(&AlterConfigsResponse::default().with_responses(results.collect()))
}

fn change(resource: &AlterConfigsResource) -> Result<Change, Failure> {
    check_alterable(resource.resource_type, resource.configs.iter().map(|setting| &setting.name))?;
    let config = resource.configs.iter().map(|it| Ok((it.name.to_string(), required(&it.name, it.value.as_ref())?)));
    let config = config.collect::<Result<_, Failure>>()?;
    Ok(Change::Topic(resource.resource_name.to_string(), TopicChange::ReplaceConfig(config)))
}

pub(super) fn check_alterable<'a>(kind: i8, mut names: impl Iterator<Item = &'a StrBytes>) -> Result<(), Failure> {
    let mut seen = HashSet::new();
    let cause = match kind {
        resource::TOPIC => match names.find(|&name| !seen.insert(name)) {
            Some(name) => format!("the setting {:.100} appears twice", name.as_str()),
            None => return Ok(()),
        },
        resource::BROKER | resource::GROUP => format!(
            "clients cannot change {:.100}: settings of brokers and groups come from the StorageCluster's spec.kafka.config",
            names.next().map_or("this", StrBytes::as_str)
        ),
        other => entries::unsupported(other),
    };
    Err(invalid(cause))
}

pub(super) fn required(name: &str, value: Option<&StrBytes>) -> Result<String, Failure> {
    value.map(StrBytes::to_string).ok_or_else(|| invalid(entries::null_value(name)))
}
