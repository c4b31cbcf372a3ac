//! Amounts in Kubernetes' notation.

use std::fmt;

use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// An amount as the user wrote it, such as `2`, `500m` or `10Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(i64),
    Text(String),
}

impl Quantity {
    /// `None` unless this is a size.
    pub fn bytes(&self) -> Option<u64> {
        let text = self.to_string();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (base, prefix) = unit.strip_suffix('i').map_or((1000_f64, unit), |prefix| (1024.0, prefix));
        let power = ["", "k", "M", "G", "T", "P"].iter().position(|&known| known == prefix.replace('K', "k"))?;
        Some((number.parse::<f64>().ok()? * base.powi(power as i32)) as u64)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<&Quantity> for resource::Quantity {
    fn from(quantity: &Quantity) -> Self {
        Self(quantity.to_string())
    }
}

/// Leaves out units and numbers so small that they can only be slips, such as `512m` for `512Mi`.
pub(crate) fn size_schema(_: &mut SchemaGenerator) -> Schema {
    schema(r"^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$", 1_000_000)
}

/// MongoDB's limits, in its unit.
pub(crate) fn chunk_size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^(([1-9][0-9]{0,2}|10[01][0-9]|102[0-4])Mi|1Gi)$", "maxLength": 6})
}

pub(crate) fn cpu_schema(_: &mut SchemaGenerator) -> Schema {
    schema(r"^[0-9]+(\.[0-9]+|m)?$", 0)
}

fn schema(pattern: &str, minimum: u32) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": pattern, "maxLength": 20, "minimum": minimum})
}
