//! `$merge`: each piece of input becomes one batch of writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use ballast_control::catalog::{Collection, Index, Namespace};
use ballast_query::pipeline::{Merge, MergeAction, Unmatched};
use ballast_query::{Code, Error, Result, Variables, document, fields, find, is_truthy};
use ballast_shard::Upsert;
use bytes::Bytes;

use super::out::write;
use crate::Router;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want};
use crate::reads::worker::off_thread;
use crate::writes::Operation;

pub(super) struct MergeStep {
    merge: Arc<Merge>,
    into: Namespace,
    scope: Scope,
    /// The fields that name a document of the target. Empty until the first pull.
    on: Vec<String>,
}

impl MergeStep {
    pub(super) fn new(merge: Arc<Merge>, scope: Scope) -> Self {
        Self { into: scope.namespace(&merge.into), merge, scope, on: Vec::new() }
    }

    async fn write(&self, router: &Router, documents: Vec<Bytes>) -> Result<()> {
        let (merge, on, variables) = (self.merge.clone(), self.on.clone(), self.scope.variables.clone());
        let count = documents.len() as u64;
        let (operations, must_match) = off_thread(move || operations(&merge, &on, variables, &documents)).await?;
        let matched = write(router, &self.into, operations, self.scope.job.options).await?;
        if must_match && matched < count {
            let message = format!("$merge found no document in {} that matches one of its inputs", self.into);
            return Err(Error::new(Code::MERGE_STAGE_NO_MATCHING_DOCUMENT, message));
        }
        Ok(())
    }
}

impl Step for MergeStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, _: Want) -> Pulling<'a> {
        Box::pin(async move {
            if self.on.is_empty() {
                self.on = on_fields(self.merge.on.as_deref(), router.host.catalog().collection(&self.into))?;
            }
            while let Pulled::Documents(documents) = inbox.take(Want::ALL) {
                MergeStep::write(self, router, documents).await?;
            }
            Ok(inbox.when_empty())
        })
    }

    fn demand(&self, _: u64) -> u64 {
        u64::MAX
    }
}

/// The write for each document, and whether each must find one to update.
fn operations(
    merge: &Merge,
    on: &[String],
    variables: Variables,
    documents: &[Bytes],
) -> Result<(Vec<Operation>, bool)> {
    let shared = Arc::new(variables);
    let (mut operations, mut must_match) = (Vec::with_capacity(documents.len()), false);
    for input in documents {
        operations.push(match merge.action(document(input)?, on, &shared)? {
            MergeAction::Insert(new) => Operation::Insert(new.into_bytes().into()),
            MergeAction::Update { filter, update, variables, unmatched } => {
                must_match |= matches!(unmatched, Unmatched::Fail);
                let upsert = match unmatched {
                    Unmatched::Upsert => Upsert::FromFilter,
                    Unmatched::Insert(new) => Upsert::Document(new.into_bytes().into()),
                    Unmatched::Discard | Unmatched::Fail => Upsert::Nothing,
                };
                let variables = variables.map_or_else(|| shared.clone(), Arc::new);
                Operation::update(filter.into_bytes().into(), update, variables, upsert)
            }
        });
    }
    Ok((operations, must_match))
}

/// Those that the stage names must be unique in the target. Otherwise they are the shard key and `_id`.
fn on_fields(named: Option<&[String]>, target: Option<&Collection>) -> Result<Vec<String>> {
    if let Some(view) = target.filter(|target| target.is_view()) {
        let message = format!("$merge cannot write to {}, which is a view", view.namespace);
        return Err(Error::new(Code::COMMAND_NOT_SUPPORTED_ON_VIEW, message));
    }
    let Some(named) = named else {
        let shard_key = target.iter().flat_map(|target| &target.shard_key).map(|field| field.path.as_str());
        return Ok(shard_key.filter(|&path| path != "_id").chain(["_id"]).map(String::from).collect());
    };
    let paths = named.iter().map(String::as_str).collect();
    if named == ["_id"] || target.iter().flat_map(|target| &target.indexes).any(|index| keeps_unique(index, &paths)) {
        return Ok(named.to_vec());
    }
    Err(Error::new(Code(51190), "$merge needs a unique index on exactly the fields of 'on'"))
}

fn keeps_unique(index: &Index, paths: &BTreeSet<&str>) -> bool {
    let Ok(spec) = document(&index.spec) else { return false };
    let pattern = find(spec, "key").and_then(|key| key.document()).into_iter().flat_map(fields);
    index.unbuilt.is_empty()
        && find(spec, "unique").is_some_and(|unique| is_truthy(unique.value()))
        && find(spec, "partialFilterExpression").is_none()
        && pattern.map(|field| field.name()).collect::<BTreeSet<_>>() == *paths
}
