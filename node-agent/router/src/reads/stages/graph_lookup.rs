//! `$graphLookup`: one read for each level of each document's search.

use std::sync::Arc;

use ballast_query::pipeline::{GraphLookup, Search};
use ballast_query::{Result, document};
use bytes::Bytes;

use super::memo::Memo;
use crate::Router;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, PIECE_BYTES, Pulled, Pulling, Step, Want};
use crate::reads::stream::Query;

pub(super) struct GraphLookupStep {
    graph: Arc<GraphLookup>,
    scope: Scope,
    /// Searches through one hierarchy soon meet.
    memo: Memo,
}

impl GraphLookupStep {
    pub(super) fn new(graph: Arc<GraphLookup>, scope: Scope) -> Self {
        Self { graph, memo: Memo::new(&scope), scope }
    }

    async fn search(&mut self, router: &Router, local: &Bytes) -> Result<Bytes> {
        let (graph, input) = (self.graph.clone(), local.clone());
        let mut search = self.scope.compute(move |_| graph.search(document(&input)?)).await?;
        while let Some(filter) = search.next_filter()? {
            tokio::task::coop::consume_budget().await;
            if let Some(found) = self.memo.get(&filter) {
                visit(&mut search, &found).await?;
                continue;
            }
            let from = self.scope.namespace(&self.graph.from);
            let mut stream = Query::matching(from, Some(filter.clone()), &self.scope)?.open(router)?;
            let mut found = Vec::new();
            let is_whole = stream.collect(router, &mut found, PIECE_BYTES).await?;
            visit(&mut search, &found).await?;
            if is_whole {
                self.memo.put(filter.into(), &found);
                continue;
            }
            while let Some(found) = stream.next(router).await? {
                visit(&mut search, &found).await?;
            }
        }
        search.finish(document(local)?)
    }
}

async fn visit(search: &mut Search, found: &[Bytes]) -> Result<()> {
    for found in found {
        search.visit(found.clone())?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

impl Step for GraphLookupStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            let (mut results, mut bytes) = (Vec::new(), 0);
            while let Some(local) = inbox.documents.pop_front() {
                let result = self.search(router, &local).await?;
                bytes += result.len();
                results.push(result);
                if want.is_met(results.len(), bytes) {
                    break;
                }
            }
            Ok(if results.is_empty() { inbox.when_empty() } else { Pulled::Documents(results) })
        })
    }
}
