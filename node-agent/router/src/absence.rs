//! Makes sure that a collection is missing. No shard is asked about one, so none could notice an old catalog.

use ballast_control::catalog::Namespace;
use ballast_control::{NodeId, OwnerId};
use ballast_query::{Code, Error, Result};
use ballast_shard::Shards;
use futures::future::join_all;
use tokio::time::Instant;

use crate::Router;
use crate::failover::LEADER_WAIT;

impl Router {
    /// Tells whether a collection that this agent lacked has come since. The operator makes none without telling each
    /// node that it reaches, so only an agent that is cut off from it has to ask the others.
    pub(crate) async fn was_only_unheard_of(&self, namespace: &Namespace) -> Result<bool> {
        if self.host.reaches_operator() { Ok(false) } else { Box::pin(self.ask_around(namespace)).await }
    }

    async fn ask_around(&self, namespace: &Namespace) -> Result<bool> {
        let deadline = Instant::now() + LEADER_WAIT;
        loop {
            let catalog = self.host.catalog();
            if catalog.collection(namespace).is_some() {
                return Ok(true);
            }
            let nodes: Vec<NodeId> = catalog.nodes().map(|node| node.id).collect();
            let asked = nodes.iter().map(|&node| Shards::collection_on(&self.host, node, namespace));
            let answers: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
            // Another agent may be the one that has missed a drop or a rename.
            let is_news = |id: OwnerId| !catalog.is_deleted(id) && catalog.record_with_id(id).is_none();
            if 2 * answers.len() > nodes.len() && !answers.into_iter().flatten().any(is_news) {
                return Ok(false);
            }
            if Instant::now() >= deadline {
                let message =
                    format!("this agent is cut off from the operator, and cannot rule out that {namespace} exists");
                return Err(Error::new(Code::HOST_UNREACHABLE, message));
            }
            self.await_news().await;
        }
    }
}
