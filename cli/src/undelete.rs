//! `ballast undelete`: lists what has been deleted and is still kept, or brings one of them back.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use ballast_plan::Status;
use ballast_plan::status::DeletedStatus;
use tokio::time::{sleep, timeout};

use crate::table::{printable, size, table};
use crate::target::Target;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to bring back. Without it, all that can be is listed
    #[arg(requires = "name")]
    kind: Option<Kind>,
    /// The topic's name, or DATABASE.COLLECTION
    name: Option<String>,
    /// Bring it back under this name
    #[arg(long = "as", value_name = "NEW", requires = "name")]
    new_name: Option<String>,
    /// Which one, as listed, if several had the name [default: the latest]
    #[arg(long, requires = "name")]
    id: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Topic,
    Collection,
}

impl Kind {
    fn word(self) -> &'static str {
        if self == Self::Topic { "topic" } else { "collection" }
    }
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    let Options { kind, name, new_name, id, target } = options;
    let status = target.status().await?;
    let Some((kind, name)) = kind.zip(name) else { return Ok(writeln!(io::stdout(), "{}", list(&status))?) };
    let is_meant =
        |it: &&DeletedStatus| word(it) == kind.word() && it.name == name && id.as_ref().is_none_or(|id| it.id == *id);
    let deleted = status.deleted.iter().find(is_meant).with_context(|| {
        let id = id.as_ref().map(|id| format!(" with the id {id}")).unwrap_or_default();
        format!("no deleted {} {name}{id} is kept; `ballast undelete` lists those that are", kind.word())
    })?;
    let name = new_name.unwrap_or(name);
    let (key, order) = deleted.order(&name);
    if deleted.refusal.is_some() {
        // It is the answer to an order that an earlier command left behind.
        target.annotate(&key, None).await?;
        let is_withdrawn =
            |status: &Status| Ok(status.deleted.iter().all(|it| it.id != deleted.id || it.refusal.is_none()));
        follow(&target, is_withdrawn, "an earlier order has not been withdrawn").await?;
    }

    target.annotate(&key, Some(order)).await?;
    let late = "it is not usable yet; see `ballast status`";
    let outcome = follow(&target, |status| is_back(status, deleted, kind, &name), late).await;
    let withdrawn = target.annotate(&key, None).await;
    outcome?;
    withdrawn.with_context(|| format!("it is back, but the StorageCluster still has the annotation {key}"))?;
    Ok(writeln!(io::stdout(), "{} {} is back", kind.word(), printable(&name))?)
}

/// It outlasts a change of operator, and ends with an error on Ctrl-C, so that the order is withdrawn.
async fn follow(target: &Target, is_done: impl Fn(&Status) -> anyhow::Result<bool>, late: &str) -> anyhow::Result<()> {
    let polls = async {
        while !target.status().await.map_or(Ok(false), |status| is_done(&status))? {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = timeout(PATIENCE, polls) => outcome.unwrap_or_else(|_| Err(anyhow!("{late}"))),
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

fn is_back(status: &Status, deleted: &DeletedStatus, kind: Kind, name: &str) -> anyhow::Result<bool> {
    if let Some(kept) = status.deleted.iter().find(|it| it.id == deleted.id) {
        return kept.refusal.as_ref().map_or(Ok(false), |refusal| Err(anyhow!(printable(refusal))));
    }
    // An operator that is still opening the catalog lists nothing at all.
    if status.nodes.is_empty() {
        return Ok(false);
    }
    let topic = status.topics.iter().find(|it| kind == Kind::Topic && it.name == name);
    let is_collection = kind == Kind::Collection && status.collections.iter().any(|it| it.name == name);
    ensure!(topic.is_some() || is_collection, "it has just been erased for good");
    let has_leaders = topic.is_none_or(|topic| topic.partitions.iter().all(|it| it.group.leader.is_some()));
    Ok(has_leaders && status.nodes.iter().all(|node| node.current || !node.up))
}

fn word(deleted: &DeletedStatus) -> String {
    deleted.kind.to_string().to_lowercase()
}

fn list(status: &Status) -> String {
    if status.deleted.is_empty() {
        return "No deleted topic or collection is kept.".to_owned();
    }
    let row = |it: &DeletedStatus| {
        let bytes = it.bytes.map(size).unwrap_or_default();
        [
            word(it),
            it.name.clone(),
            format!("{:.0}", it.deleted_at),
            bytes,
            format!("{:.0}", it.kept_until),
            it.id.clone(),
        ]
    };
    table(["KIND", "NAME", "DELETED", "SIZE", "KEPT UNTIL", "ID"], status.deleted.iter().map(row))
}
