//! `$unionWith`: its input, and then another pipeline.

use std::sync::Arc;

use ballast_query::pipeline::UnionWith;

use crate::Router;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want};
use crate::reads::stream::{Query, Stream};

pub(super) struct UnionWithStep {
    union: Arc<UnionWith>,
    scope: Scope,
    other: Option<Stream>,
}

impl UnionWithStep {
    pub(super) fn new(union: Arc<UnionWith>, scope: Scope) -> Self {
        Self { union, scope, other: None }
    }
}

impl Step for UnionWithStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            let other = match (inbox.take(want), &mut self.other) {
                (Pulled::Done, Some(other)) => other,
                (Pulled::Done, unopened) => {
                    let from = self.union.from.as_ref().map(|from| self.scope.namespace(from));
                    unopened.insert(Query::new(from, self.union.pipeline.clone(), self.scope.clone()).open(router)?)
                }
                (pulled, _) => return Ok(pulled),
            };
            other.pull(router, want).await
        })
    }

    fn weight(&self) -> usize {
        self.other.as_ref().map_or(0, Stream::weight)
    }
}
