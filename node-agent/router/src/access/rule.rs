//! The kinds of rule that a command can have, and what each asks of a user.

use ballast_control::access::Access;
use ballast_control::catalog::Namespace;
use ballast_query::{Value, fields, find, is_truthy};
use bson::RawDocument;

use super::Need;
use crate::commands::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Allowed before login.
    Open,
    /// Any user may send it. What it shows or reaches is that user's own.
    Login,
    Cluster(Access),
    /// On the collection that the first field names.
    Collection(Access),
    /// On the `<database>.<collection>` that the first field names.
    FullName(Access),
    /// On every collection of the command's database.
    Database(Access),
    /// Read on some collection of the command's database. The reply leaves the others out.
    Listing,
    /// That rule, or Read on the cluster.
    Statistics(&'static Rule),
    /// What even the least pipeline needs of its input: the right to its statistics.
    Pipeline,
    /// Write on the collection, or Admin to bypass its validator.
    Documents,
    /// The same, for each collection in `nsInfo`.
    Bulk,
    /// Write on both names.
    Rename,
    /// Admin on a collection of the database that the first field names, or on all of them to pin it to a shard.
    EnableSharding,
    /// That of the command inside.
    Explain,
}

/// The parts of a command that name what it touches.
#[derive(Clone, Copy)]
struct Parts<'a> {
    database: &'a str,
    body: &'a RawDocument,
    sequences: &'a [(&'a str, Vec<&'a RawDocument>)],
}

impl Rule {
    /// A name that is no string counts as an empty one, which the command then refuses.
    pub(crate) fn needs(
        self,
        database: &str,
        body: &RawDocument,
        sequences: &[(&str, Vec<&RawDocument>)],
    ) -> Vec<Need> {
        let parts = Parts { database, body, sequences };
        let argument = fields(body).next().map_or(Value::Null, |first| first.value());
        let name = argument.as_str().unwrap_or_default();
        let on_subject =
            |access| vec![Need::Collection(access, Namespace { database: database.into(), collection: name.into() })];
        match self {
            Self::Open | Self::Login => Vec::new(),
            Self::Cluster(access) => vec![Need::Cluster(access)],
            Self::Collection(access) => on_subject(access),
            Self::FullName(access) => vec![on_full_name(access, name)],
            Self::Database(access) => vec![Need::Database(access, database.into())],
            Self::Listing => vec![Need::PartOfDatabase(Access::Read, database.into())],
            Self::Statistics(rule) => {
                rule.needs(database, body, sequences).into_iter().map(|need| Need::Statistics(need.into())).collect()
            }
            Self::Pipeline if argument.as_str().is_none() => Vec::new(),
            Self::Pipeline => Self::Statistics(&Self::Collection(Access::Read)).needs(database, body, sequences),
            Self::Documents => on_subject(parts.write_access()),
            Self::Bulk => parts.of_bulk(),
            Self::Rename => [name, text(body, "to")].map(|name| on_full_name(Access::Write, name)).into(),
            Self::EnableSharding if find(body, "primaryShard").is_some() => {
                vec![Need::Database(Access::Admin, name.into())]
            }
            Self::EnableSharding => vec![Need::PartOfDatabase(Access::Admin, name.into())],
            Self::Explain => argument.as_document().map_or_else(Vec::new, |inner| parts.of_explained(inner)),
        }
    }
}

impl Parts<'_> {
    fn write_access(self) -> Access {
        let bypasses = find(self.body, "bypassDocumentValidation").is_some_and(|flag| is_truthy(flag.value()));
        if bypasses { Access::Admin } else { Access::Write }
    }

    fn of_bulk(self) -> Vec<Need> {
        let sections = self.sequences.iter().filter(|(name, _)| *name == "nsInfo").flat_map(|(_, entries)| entries);
        let inline = find(self.body, "nsInfo").and_then(|entries| entries.array()).into_iter().flat_map(fields);
        let (entries, access) = (sections.copied().chain(inline.filter_map(|it| it.document())), self.write_access());
        // The command refuses a longer list.
        let entries = entries.take(crate::wire::MAX_BATCH_STATEMENTS);
        entries.map(|entry| on_full_name(access, text(entry, "ns"))).collect()
    }

    fn of_explained(self, inner: &RawDocument) -> Vec<Need> {
        Command::of(inner).rule().needs(self.database, inner, self.sequences)
    }
}

fn text<'a>(document: &'a RawDocument, name: &str) -> &'a str {
    find(document, name).and_then(|field| field.value().as_str()).unwrap_or_default()
}

fn on_full_name(access: Access, name: &str) -> Need {
    let (database, collection) = name.split_once('.').unwrap_or((name, ""));
    Need::Collection(access, Namespace { database: database.into(), collection: collection.into() })
}

#[cfg(test)]
mod tests {
    use ballast_control::access::{Grant, Rights, Scope};
    use bson::rawdoc;

    use super::*;
    use crate::access::check;
    use Access::{Admin, Read, Write};

    #[test]
    fn a_grant_reaches_no_further_than_it_says() {
        let bulk = rawdoc! { "bulkWrite": 1, "nsInfo": [{ "ns": "shop.a" }, { "ns": "bank.a" }] };
        let cases = [
            ("shop.a", Read, "shop", rawdoc! { "find": "a" }, true),
            ("shop.a", Admin, "shop", rawdoc! { "find": "b", "$db": "shop" }, false),
            ("*", Admin, "config", rawdoc! { "find": "chunks" }, false),
            ("*", Admin, "config", rawdoc! { "listCollections": 1 }, false),
            ("cluster", Read, "config", rawdoc! { "find": "chunks" }, true),
            ("cluster", Write, "config", rawdoc! { "update": "settings" }, false),
            ("cluster", Read, "shop", rawdoc! { "collStats": "a" }, true),
            ("cluster", Admin, "shop", rawdoc! { "dataSize": "shop.a" }, false),
            ("shop.t*", Read, "shop", rawdoc! { "find": "tmp.agg_out.node0.1" }, false),
            ("shop.*", Read, "shop", rawdoc! { "find": "tmp.agg_out.node0.1" }, true),
            ("shop.a", Write, "shop", rawdoc! { "insert": "a", "bypassDocumentValidation": 0 }, true),
            ("shop.a", Write, "shop", rawdoc! { "insert": "a", "bypassDocumentValidation": 2.0 }, false),
            ("shop.a", Read, "shop", rawdoc! { "explain": { "delete": "a" } }, false),
            ("shop.a", Read, "bank", rawdoc! { "explain": { "find": "a", "$db": "shop" } }, false),
            ("shop.*", Write, "admin", rawdoc! { "renameCollection": "shop.a", "to": "bank.a" }, false),
            ("shop.*", Write, "admin", bulk.clone(), false),
            ("*.a", Write, "admin", bulk, true),
            ("shop.a*", Admin, "shop", rawdoc! { "dropDatabase": 1 }, false),
            ("shop.a", Admin, "admin", rawdoc! { "enableSharding": "shop" }, true),
            ("shop.a", Admin, "admin", rawdoc! { "enableSharding": "shop", "primaryShard": "shard-0" }, false),
        ];
        for (pattern, access, database, body, is_allowed) in cases {
            let scope = if pattern == "cluster" { Scope::Cluster } else { Scope::collections(pattern) };
            let (grants, needs) = ([Grant { scope, access }], Command::of(&body).rule().needs(database, &body, &[]));
            assert_eq!(check(Rights::of(&grants), &needs).is_ok(), is_allowed, "{access:?} on {pattern}: {body:?}");
        }
    }
}
