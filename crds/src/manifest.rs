//! Reads and validates resources without an API server.

use std::sync::OnceLock;

use kube_cel::{CompiledSchema, Validator, compile_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Kind, Resource, shape};

const API_VERSION: &str = "ballast.dev/v1alpha1";
pub const MAX_MANIFEST_BYTES: usize = 16 << 20;
const MAX_DOCUMENTS: usize = 20_000;
const MAX_PROBLEMS_SHOWN: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("the manifest is larger than {} MiB", MAX_MANIFEST_BYTES >> 20)]
    TooLarge,
    #[error("not valid YAML: {0}")]
    Syntax(String),
    #[error("{resource} is invalid: {}", problems[..problems.len().min(MAX_PROBLEMS_SHOWN)].join("; "))]
    Invalid { resource: String, problems: Vec<String> },
}

/// The resources in a YAML text of any number of documents. It checks fields, types and bounds; [`validate`] the rest.
pub fn parse_manifest(text: &str) -> Result<Vec<Resource>, ManifestError> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    options.budget.get_or_insert_default().max_documents = MAX_DOCUMENTS;
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options)
        .map_err(|error| ManifestError::Syntax(error.to_string()))?;
    documents.into_iter().filter(|document| !document.is_null()).enumerate().map(parse_document).collect()
}

fn parse_document((index, mut document): (usize, Value)) -> Result<Resource, ManifestError> {
    let resource = match (document["kind"].as_str(), document["metadata"]["name"].as_str()) {
        (Some(kind), Some(name)) => format!("{kind} {name}"),
        _ => format!("document {}", index + 1),
    };
    let invalid = |problems| ManifestError::Invalid { resource: resource.clone(), problems };
    let Ok(kind) = Kind::deserialize(&document["kind"]) else {
        let kinds = Kind::ALL.map(|kind| kind.to_string()).join(", ");
        return Err(invalid(vec![format!("kind: must be one of {kinds}")]));
    };
    // A status is the operator's to write, and the API server ignores it too.
    if let Some(fields) = document.as_object_mut() {
        fields.remove("status");
    }
    let problems = shape_problems(kind, &mut document);
    if !problems.is_empty() {
        return Err(invalid(problems));
    }
    Resource::deserialize(document).map_err(|error| invalid(vec![error.to_string()]))
}

/// Refuses what the API server would refuse, as a new resource or in the place of `old`, and unsupported Kafka settings.
pub fn validate(new: &Resource, old: Option<&Resource>) -> Result<(), ManifestError> {
    static RULES: [OnceLock<CompiledSchema>; Kind::ALL.len()] = [const { OnceLock::new() }; Kind::ALL.len()];

    let kind = new.kind();
    let mut value = json!(new);
    let mut problems = shape_problems(kind, &mut value);
    if problems.is_empty() {
        let rules = RULES[kind as usize].get_or_init(|| compile_schema(schema(kind)));
        let broken = Validator::new().validate_compiled(rules, &value, old.map(|old| json!(old)).as_ref()).err();
        problems.extend(broken.into_iter().flatten().map(|error| error.to_string()));
    }
    problems.extend(match new {
        Resource::Topic(topic) => topic.spec.settings().err().map(|error| format!("spec.config: {error}")),
        Resource::StorageCluster(cluster) => {
            let kafka = cluster.spec.kafka.settings().err().map(|error| format!("spec.kafka.config: {error}"));
            kafka.or(cluster.spec.mongodb.settings().err().map(|error| format!("spec.mongodb.config: {error}")))
        }
        _ => None,
    });
    if problems.is_empty() { Ok(()) } else { Err(ManifestError::Invalid { resource: new.key().to_string(), problems }) }
}

fn shape_problems(kind: Kind, document: &mut Value) -> Vec<String> {
    let mut problems = Vec::new();
    shape::check(schema(kind), document, "", &mut problems);
    problems
}

/// The CRD's schema, with the fields that the API server knows by itself.
fn schema(kind: Kind) -> &'static Value {
    static SCHEMAS: [OnceLock<Value>; Kind::ALL.len()] = [const { OnceLock::new() }; Kind::ALL.len()];

    SCHEMAS[kind as usize].get_or_init(|| {
        let mut schema = json!(kind.definition().spec.versions[0].schema)["openAPIV3Schema"].take();
        schema["required"] = json!(["apiVersion", "metadata", "spec"]);
        schema["properties"]["apiVersion"] = json!({"type": "string", "enum": [API_VERSION]});
        schema["properties"]["kind"] = json!({"type": "string"});
        schema["properties"]["metadata"] = metadata_schema();
        schema
    })
}

fn metadata_schema() -> Value {
    let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let name = json!({
        "type": "string",
        "maxLength": 253,
        "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$",
        "description": "Use lowercase letters, digits, '-' and '.', with a letter or digit at each end.",
    });
    json!({"type": "object", "required": ["name"], "properties": {
        "name": name, "namespace": {"type": "string"}, "labels": strings, "annotations": strings,
        "uid": {}, "resourceVersion": {}, "generation": {}, "creationTimestamp": {}, "deletionTimestamp": {},
        "deletionGracePeriodSeconds": {}, "generateName": {}, "finalizers": {}, "ownerReferences": {}, "managedFields": {},
    }})
}
