//! The stage `$changeStream`, and the stages that may follow it.

use ballast_control::catalog::{Catalog, Namespace, ShardKind};
use ballast_query::{ArrayWriter, Code, Error, Result, Value, fields, find};
use ballast_shard::{Token, Watched};
use bson::RawDocument;
use bytes::Bytes;

use crate::fields::Fields;

const SPLIT_STAGE: &str = "$changeStreamSplitLargeEvent";
/// Each gives at most one document for one.
const ALLOWED_STAGES: [&str; 8] =
    ["$match", "$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith", "$redact"];

pub(crate) struct Options {
    pub(crate) watched: Watched,
    pub(super) full_document: bool,
    /// `None` for now.
    pub(super) start: Option<Token>,
}

impl Options {
    pub(crate) fn parse(spec: Value<'_>, database: &str, collection: Option<&Namespace>) -> Result<Self> {
        let spec = spec.as_document().ok_or_else(|| Error::new(Code(6188500), "$changeStream takes a document"))?;
        let mut fields = Fields::new("$changeStream", spec)?;
        let is_cluster = fields.boolean("allChangesForCluster")? == Some(true);
        // The log has the document that each update left, so all three give just that.
        let full_document = match fields.string("fullDocument")? {
            None | Some("default") => false,
            Some("updateLookup" | "whenAvailable" | "required") => true,
            Some(other) => return Err(unknown_mode("fullDocument", other)),
        };
        match fields.string("fullDocumentBeforeChange")? {
            None | Some("off") => {}
            Some("whenAvailable" | "required") => {
                return Err(Error::unsupported("fullDocumentBeforeChange, which needs stored pre-images,"));
            }
            Some(other) => return Err(unknown_mode("fullDocumentBeforeChange", other)),
        }
        fields.unset(&["showExpandedEvents", "showMigrationEvents", "showSystemEvents", "showRawUpdateDescription"])?;
        let start = start(&mut fields)?;
        fields.finish()?;
        Ok(Self { watched: watched(database, collection, is_cluster)?, full_document, start })
    }
}

fn unknown_mode(option: &str, mode: &str) -> Error {
    Error::new(Code::BAD_VALUE, format!("'{mode}' is no value of '$changeStream.{option}'"))
}

fn watched(database: &str, collection: Option<&Namespace>, is_cluster: bool) -> Result<Watched> {
    let refuse = |what| Err(Error::new(Code::INVALID_NAMESPACE, format!("$changeStream cannot be opened on {what}")));
    match collection {
        None if is_cluster && database == "admin" => Ok(Watched::Cluster),
        _ if is_cluster => {
            Err(Error::new(Code::INVALID_OPTIONS, "allChangesForCluster needs {aggregate: 1} on the database 'admin'"))
        }
        _ if matches!(database, "admin" | "config" | "local") || database.contains(['$', '.']) => {
            refuse(format!("the database '{database}'"))
        }
        Some(name) if name.collection.starts_with("system.") => refuse(format!("the collection {name}")),
        Some(name) => Ok(Watched::Collection(name.to_string())),
        None => Ok(Watched::Database(database.to_owned())),
    }
}

fn start(fields: &mut Fields<'_>) -> Result<Option<Token>> {
    let resume_after = fields.document("resumeAfter")?.map(token).transpose()?;
    let start_after = fields.document("startAfter")?.map(token).transpose()?;
    let at_time = match fields.value("startAtOperationTime") {
        None | Some(Value::Null) => None,
        Some(Value::Timestamp(time)) => Some(Token::after(time.saturating_sub(1))),
        Some(_) => return Err(Error::new(Code::TYPE_MISMATCH, "startAtOperationTime must be a timestamp")),
    };
    match (resume_after, start_after, at_time) {
        (Some(_), Some(_), _) => Err(Error::new(Code(50865), "$changeStream takes resumeAfter or startAfter")),
        (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => {
            Err(Error::new(Code(40674), "$changeStream takes a resume token or startAtOperationTime"))
        }
        (Some(token), ..) if token.part == Token::INVALIDATE => {
            Err(Error::new(Code::INVALID_RESUME_TOKEN, "resumeAfter cannot follow an invalidate; use startAfter"))
        }
        _ => Ok(resume_after.or(start_after).or(at_time)),
    }
}

fn token(token: &RawDocument) -> Result<Token> {
    let Some(digits) = find(token, "_data").and_then(|data| data.value().as_str()) else {
        return Err(Error::new(Code(40647), "a resume token must have the string '_data'"));
    };
    Token::from_digits(digits).ok_or_else(|| Error::new(Code::FAILED_TO_PARSE, "this is no resume token of Ballast"))
}

/// The stages after `$changeStream`, and whether they ended with one that splits large events.
pub(crate) fn split_pipeline(stages: &RawDocument) -> Result<(Bytes, bool)> {
    let (mut rest, mut splits) = (ArrayWriter::default(), false);
    for stage in fields(stages).skip(1) {
        if splits {
            return Err(Error::new(Code(7182802), format!("{SPLIT_STAGE} must be the last stage")));
        }
        // The parser of pipelines refuses what is no stage at all.
        match stage.document().and_then(|stage| fields(stage).next()) {
            Some(split) if split.name() == SPLIT_STAGE => {
                if !split.document().is_some_and(RawDocument::is_empty) {
                    return Err(Error::new(Code(7182800), format!("{SPLIT_STAGE} takes an empty document")));
                }
                splits = true;
            }
            Some(second) if second.name() == "$changeStream" => {
                return Err(Error::new(Code(40602), "$changeStream must be the first stage"));
            }
            _ => rest.push(stage.value()),
        }
    }
    let rest = rest.finish();
    Ok((Bytes::copy_from_slice(rest.value().as_array().map_or(&[], RawDocument::as_bytes)), splits))
}

/// Takes stages that have been parsed.
pub(super) fn check_stages(stages: &RawDocument) -> Result<()> {
    let mut names = fields(stages).filter_map(|stage| Some(fields(stage.document()?).next()?.name()));
    names.find(|name| !ALLOWED_STAGES.contains(name)).map_or(Ok(()), |name| {
        Err(Error::new(Code::ILLEGAL_OPERATION, format!("{name} is not permitted in a $changeStream pipeline")))
    })
}

/// Refuses a collection whose changes have no order that lasts. One that does not exist yet may be watched.
pub(super) fn check_collection(catalog: &Catalog, namespace: &Namespace) -> Result<()> {
    let Some(collection) = catalog.collection(namespace) else { return Ok(()) };
    let (code, reason) = match collection.kind {
        _ if collection.is_view() => (Code::COMMAND_NOT_SUPPORTED_ON_VIEW, "it is a view"),
        ShardKind::Leader => return Ok(()),
        ShardKind::AnyReplica => {
            (Code::COMMAND_NOT_SUPPORTED, "with writes: AnyReplica, each replica has its own order of changes")
        }
        ShardKind::Replay => (
            Code::COMMAND_NOT_SUPPORTED,
            "with recovery: Replay, a rebuild would repeat or skip changes; read its topic instead",
        ),
    };
    Err(Error::new(code, format!("{namespace} cannot be watched: {reason}")))
}
