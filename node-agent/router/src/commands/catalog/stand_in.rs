//! The temporary collection that `$out` fills, and that then takes its target's place in one step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Namespace, TEMPORARY_PREFIX};
use ballast_control::messages::{Blueprint, NewIndex, Record};
use ballast_query::{Code, Error, Result};
use bson::oid::ObjectId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::create::creation;
use super::rename_collection::renaming;
use super::{names, operator};
use crate::Router;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const OUT_TO_SHARDED: Code = Code(28769);

/// The stand-ins that are in use on this agent. Any other that bears its node's number is left over.
#[derive(Default)]
pub(crate) struct StandIns {
    in_use: Mutex<BTreeSet<Namespace>>,
    released: Notify,
}

/// Unless it has been promoted, its collection goes with it.
pub(crate) struct StandIn {
    pub(crate) namespace: Namespace,
    /// `None` while it is being made.
    id: Option<OwnerId>,
    target: Namespace,
    blueprint: Blueprint,
    register: Arc<StandIns>,
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.register.in_use.lock().remove(&self.namespace);
        self.register.released.notify_one();
    }
}

impl Router {
    /// It has the target's options and indexes.
    pub(crate) async fn create_stand_in(&self, target: &Namespace) -> Result<StandIn> {
        let catalog = self.host.catalog();
        names::check_new(&catalog, target)?;
        let blueprint = blueprint_of(names::lookup(&catalog, target)?)?;
        let collection = format!("{}{}", self.stand_in_prefix(), ObjectId::new());
        let namespace = Namespace { database: target.database.clone(), collection };
        self.stand_ins.in_use.lock().insert(namespace.clone());
        let mut stand_in =
            StandIn { namespace, id: None, target: target.clone(), blueprint, register: self.stand_ins.clone() };
        let creation = creation(&catalog, &stand_in.namespace, stand_in.blueprint.clone())?;
        if let Record::Collection(made) = self.ask(creation).await?.map_err(operator::denied)? {
            stand_in.id = Some(made.id);
        }
        Ok(stand_in)
    }

    pub(crate) async fn promote(&self, stand_in: StandIn) -> Result<()> {
        let plan = |catalog: &Catalog| {
            let (source, target) =
                (names::existing(catalog, &stand_in.namespace)?, names::lookup(catalog, &stand_in.target)?);
            // Another source is one that was dropped with its database, and made again by the next write.
            if blueprint_of(target)? != stand_in.blueprint || Some(source.id) != stand_in.id {
                let message = format!("the options, indexes or database of {} changed while $out ran", stand_in.target);
                return Err(Error::new(Code::COMMAND_FAILED, message));
            }
            Ok(((), Some(renaming(source, &stand_in.target, target))))
        };
        self.propose(plan).await.map(drop)
    }

    /// Drops the stand-ins of commands that failed, also before this agent last started. Never returns.
    pub(crate) async fn sweep_stand_ins(&self) {
        let prefix = self.stand_in_prefix();
        loop {
            let catalog = self.host.catalog();
            let own = catalog.collections().filter(|it| is_stand_in(it, &prefix));
            let unused: Vec<_> = own.filter(|it| !self.stand_ins.in_use.lock().contains(&it.namespace)).collect();
            for Collection { namespace, id, .. } in unused {
                if let Err(error) = self.drop_collection(namespace, Some(*id)).await {
                    tracing::debug!("cannot drop {namespace} yet: {error}");
                    if error.code == Code::HOST_UNREACHABLE {
                        break;
                    }
                }
            }
            timeout(SWEEP_INTERVAL, self.stand_ins.released.notified()).await.ok();
        }
    }

    fn stand_in_prefix(&self) -> String {
        format!("{TEMPORARY_PREFIX}node{}.", self.host.node())
    }
}

/// Clients may use names that only start like those of stand-ins.
fn is_stand_in(collection: &Collection, prefix: &str) -> bool {
    collection.namespace.collection.strip_prefix(prefix).is_some_and(|rest| ObjectId::parse_str(rest).is_ok())
}

fn blueprint_of(target: Option<&Collection>) -> Result<Blueprint> {
    let Some(target) = target else { return Ok(Blueprint::default()) };
    names::check_writable(target)?;
    if !target.coming_shard_key().is_empty() {
        return Err(Error::new(OUT_TO_SHARDED, format!("$out cannot replace {}, which is sharded", target.namespace)));
    }
    let indexes = target.indexes.iter().map(|index| NewIndex { name: index.name.clone(), spec: index.spec.clone() });
    Ok(Blueprint { options: target.options.clone(), indexes: indexes.collect(), ..Blueprint::default() })
}
