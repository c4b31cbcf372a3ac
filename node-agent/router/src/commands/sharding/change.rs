//! Has the operator change a chunk map or the balancer.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_control::messages::{BalancerChange, Change, ChunkChange, Denial, Ground};
use ballast_query::{Code, Error, Result};
use tokio::time::timeout;

use crate::Router;
use crate::commands::catalog::{names, operator};
use crate::request::Request;

/// The balancer gives way only to a client that keeps asking.
const BUSY_PAUSE: Duration = Duration::from_millis(250);

/// The collection that a command on `admin` names.
pub(super) fn subject(request: &Request<'_>) -> Result<Namespace> {
    request.require_admin()?;
    names::parse(names::argument(request)?)
}

pub(super) fn sharded<'a>(catalog: &'a Catalog, namespace: &Namespace) -> Result<&'a Collection> {
    let found = catalog.collection(namespace).filter(|collection| !collection.shard_key.is_empty());
    found.ok_or_else(|| Error::new(Code::NAMESPACE_NOT_SHARDED, format!("{namespace} is not a sharded collection")))
}

/// What a command makes of the catalog. `None` if there is nothing to do.
pub(super) type Plan = Option<(OwnerId, ChunkChange)>;

impl Router {
    /// Asks for what `plan` gives, and returns that. It plans again if the map has changed meanwhile, and waits for
    /// migrations that are in the way. `misfit` is the code for a change that the chunks or tags do not allow.
    pub(super) async fn change_chunks(&self, misfit: Code, plan: impl Fn(&Catalog) -> Result<Plan>) -> Result<Plan> {
        let mut catalogs = self.host.catalog_changes();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let planned = plan(&catalog)?;
            let Some((collection, change)) = planned.clone() else { return Ok(None) };
            match self.ask(Change::Chunks(collection, change)).await? {
                Ok(_) => return Ok(planned),
                Err(Denial { ground: Ground::Busy, .. }) => drop(timeout(BUSY_PAUSE, catalogs.changed()).await),
                Err(_) if plan(&self.host.catalog())? != planned => {}
                Err(denial) => return Err(denied(denial, misfit)),
            }
        }
    }

    pub(super) async fn change_balancer(&self, misfit: Code, change: BalancerChange) -> Result<()> {
        self.ask(Change::Balancer(change)).await?.map(drop).map_err(|denial| denied(denial, misfit))
    }
}

fn denied(denial: Denial, misfit: Code) -> Error {
    match denial.ground {
        Ground::BadRange => Error::new(misfit, denial.message),
        _ => operator::denied(denial),
    }
}
