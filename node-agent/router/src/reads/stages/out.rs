//! `$out`. It fills a collection of its own, which takes the target's place only once all has gone well.

use ballast_control::catalog::Namespace;
use ballast_query::Result;
use ballast_query::pipeline::Target;
use ballast_shard::Acknowledgement;

use crate::Router;
use crate::commands::catalog::StandIn;
use crate::concern::WriteConcern;
use crate::reads::job::{Options, Scope};
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want};
use crate::writes::Operation;

pub(super) struct OutStep {
    target: Namespace,
    options: Options,
    stand_in: Option<StandIn>,
}

impl OutStep {
    pub(super) fn new(target: &Target, scope: &Scope) -> Self {
        let options = Options { concern: committed(scope.job.options.concern), ..scope.job.options };
        Self { target: scope.namespace(target), options, stand_in: None }
    }
}

/// The old contents go for good, so all of the new must be readable by then, and must outlive a leader.
fn committed(mut concern: WriteConcern) -> WriteConcern {
    if concern.concern.wait_for == Acknowledgement::Appended {
        concern.concern.wait_for = Acknowledgement::Committed;
    }
    concern
}

impl Step for OutStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, _: Want) -> Pulling<'a> {
        Box::pin(async move {
            let stand_in = match self.stand_in.take() {
                Some(stand_in) => stand_in,
                None => router.create_stand_in(&self.target).await?,
            };
            while let Pulled::Documents(documents) = inbox.take(Want::ALL) {
                let inserts = documents.into_iter().map(Operation::Insert).collect();
                write(router, &stand_in.namespace, inserts, self.options).await?;
            }
            match inbox.has_ended {
                true => router.promote(stand_in).await?,
                false => self.stand_in = Some(stand_in),
            }
            Ok(inbox.when_empty())
        })
    }

    fn demand(&self, _: u64) -> u64 {
        u64::MAX
    }
}

/// Gives how many documents were matched or upserted.
pub(super) async fn write(
    router: &Router,
    namespace: &Namespace,
    operations: Vec<Operation>,
    options: Options,
) -> Result<u64> {
    router.run_statements(namespace, operations, options.concern, options.bypasses_validation, None).await
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn out_waits_for_a_commit_under_any_write_concern() {
        let waits = |w: i32| committed(WriteConcern::parse(Some(&rawdoc! { "w": w })).unwrap()).concern.wait_for;
        let expected = [Acknowledgement::Committed, Acknowledgement::Committed, Acknowledgement::Copies(3)];
        assert_eq!([0, 1, 3].map(waits), expected);
    }
}
