//! The stages that need other collections or the catalog. The router runs them; their rules are here.

mod facet;
mod graph;
mod implied_join;
mod join;
mod lookup;
mod merge;
mod sources;

pub use self::facet::{Facet, FacetResults};
pub use self::graph::{GraphLookup, Search};
pub use self::join::{Join, JoinTable};
pub use self::lookup::Lookup;
pub(super) use self::merge::parse_out;
pub use self::merge::{Merge, MergeAction, Unmatched};
pub(super) use self::sources::parse_documents;
pub use self::sources::{CollStats, UnionWith};
use super::arguments::{FAILED_TO_PARSE, ensure, fail};
use super::stage::Stage;
use super::{Pipeline, Source};
use crate::{Result, Value, find};

const INVALID_NAMESPACE: i32 = 73;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// `None` is that of the command.
    pub database: Option<String>,
    pub collection: String,
}

impl Target {
    fn named(collection: &str) -> Result<Self> {
        let is_valid = !collection.is_empty() && !collection.starts_with('.') && !collection.contains('\0');
        ensure!(is_valid, INVALID_NAMESPACE, "'{collection}' is no name of a collection");
        Ok(Self { database: None, collection: collection.into() })
    }

    /// The `from` of `$lookup`, which names another database only for the catalog's collections and chunks.
    fn joined(from: Value<'_>) -> Result<Self> {
        let text = |name| find(from.as_document()?, name)?.value().as_str();
        match (from, text("db"), text("coll")) {
            (Value::String(name), ..) => Self::named(name),
            (_, Some(database @ "config"), Some(name @ ("chunks" | "collections"))) => {
                Ok(Self { database: Some(database.into()), collection: name.into() })
            }
            _ => fail!(FAILED_TO_PARSE, "'from' must be the name of a collection"),
        }
    }
}

/// A pipeline inside a stage reads either a collection or its own `$documents`.
fn check_input(from: Option<&Target>, pipeline: &Pipeline) -> Result<()> {
    let first = pipeline.stages.first();
    let has_documents = matches!(first, Some(Stage::Source(source)) if matches!(**source, Source::Documents(_)));
    ensure!(
        from.is_some() || has_documents,
        FAILED_TO_PARSE,
        "without a collection, a pipeline must start with $documents"
    );
    ensure!(from.is_none() || !has_documents, INVALID_NAMESPACE, "a pipeline on a collection cannot have $documents");
    Ok(())
}
