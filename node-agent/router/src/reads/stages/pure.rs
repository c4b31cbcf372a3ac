//! A run of stages that need nothing but their input.

use ballast_query::Result;
use ballast_query::pipeline::{Chain, Next, Stages};

use crate::Router;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want, weigh};
use crate::reads::worker::{Work, Worker};

pub(super) struct PureStep(Worker<Chain>);

impl Work for Chain {
    fn pull(&mut self) -> Result<Next> {
        Chain::pull(self)
    }
}

impl PureStep {
    pub(super) fn new(stages: &Stages, scope: &Scope) -> Self {
        Self(Worker::new(Chain::new(stages, &scope.workspace()), scope.may_run_long))
    }
}

impl Step for PureStep {
    fn pull<'a>(&'a mut self, _: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            loop {
                match self.0.pull(want).await? {
                    Pulled::Hungry if inbox.has_ended || !inbox.documents.is_empty() => {}
                    pulled => return Ok(pulled),
                }
                let (documents, has_ended) = (std::mem::take(&mut inbox.documents), inbox.has_ended);
                let mut chain = self.0.fill(weigh(&documents));
                documents.into_iter().for_each(|document| chain.push(document));
                if has_ended {
                    chain.end();
                }
            }
        })
    }

    fn demand(&self, wanted: u64) -> u64 {
        self.0.get().demand(wanted)
    }

    fn weight(&self) -> usize {
        self.0.get().weight()
    }
}
