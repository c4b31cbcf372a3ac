//! `$facet`: each piece of input goes through every branch before the next is taken.

use ballast_query::pipeline::{Facet, FacetResults};
use ballast_query::{Result, document};

use crate::Router;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want};
use crate::reads::stream::Stream;

pub(super) struct FacetStep {
    /// `None` for one that is done.
    branches: Vec<Option<Stream>>,
    /// `None` once they are given.
    results: Option<FacetResults>,
}

impl FacetStep {
    pub(super) fn new(facet: &Facet, scope: &Scope) -> Result<Self> {
        let branches = facet.facets.iter().map(|(_, steps)| {
            let mut branch = Stream::fed();
            branch.append(steps, scope).map(|()| Some(branch))
        });
        Ok(Self { branches: branches.collect::<Result<_>>()?, results: Some(facet.results()) })
    }
}

impl Step for FacetStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, _: Want) -> Pulling<'a> {
        Box::pin(async move {
            let Some(results) = &mut self.results else { return Ok(Pulled::Done) };
            let input = std::mem::take(&mut inbox.documents);
            for (index, branch) in self.branches.iter_mut().enumerate() {
                let Some(stream) = branch else { continue };
                stream.feed(input.iter().cloned(), inbox.has_ended);
                let last = loop {
                    match stream.pull(router, Want::ALL).await? {
                        Pulled::Documents(found) => {
                            found.iter().try_for_each(|found| results.push(index, document(found)?))?;
                        }
                        last => break last,
                    }
                };
                branch.take_if(|_| matches!(last, Pulled::Done));
            }
            let finished = self.results.take_if(|_| self.branches.iter().all(Option::is_none));
            Ok(finished.map_or(Pulled::Hungry, |results| Pulled::Documents(vec![results.finish()])))
        })
    }

    fn demand(&self, _: u64) -> u64 {
        u64::MAX
    }
}
