//! Lengths of time, such as `90s` or `1h30m`.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use schemars::{Schema, SchemaGenerator, json_schema};

pub(crate) fn duration_schema(_: &mut SchemaGenerator) -> Schema {
    let pattern = "^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$";
    json_schema!({"type": "string", "minLength": 2, "maxLength": 20, "pattern": pattern})
}

pub(crate) fn parse(text: Option<&str>) -> Option<Duration> {
    text?.parse().ok().map(SignedDuration::unsigned_abs)
}
