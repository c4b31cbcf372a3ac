//! `ballast recover`: lists the partitions and shards whose quorum is gone, and orders the operator to go on without it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{bail, ensure};
use ballast_control::NodeId;
use ballast_control::clock::wall_clock;
use ballast_control::settings::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ballast_plan::Status;
use ballast_plan::coordinator::{RECOVER_ANNOTATION, RecoveryOrder};
use ballast_plan::status::{StrandedStatus, Subject};
use tokio::time::{sleep, timeout};

use crate::table::table;
use crate::target::Target;

/// Long enough for the operator to restart midway.
const PATIENCE: Duration = Duration::from_secs(120);
/// Longer, in case this machine's clock is behind the operator's.
const ORDER_LIFETIME_MILLIS: i64 = 600_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The ids of the nodes that are gone for good, or have lost their data
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    lost: Vec<u32>,
    /// Go on without them. Without this flag nothing changes
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(Options { lost, accept_loss, target }: Options) -> anyhow::Result<()> {
    let (status, lost) = (target.status().await?, lost.into_iter().map(NodeId).collect::<BTreeSet<_>>());
    if let Some(reason) = &status.halted {
        bail!("the operator refuses to act: {reason}");
    }
    if lost.is_empty() && !accept_loss {
        println!("{}", preview(&status.stranded.iter().collect::<Vec<_>>()));
        return Ok(());
    }
    let chosen = choose(&status, &lost)?;
    if !accept_loss {
        println!("{}", preview(&chosen));
        return Ok(());
    }
    println!("{}\n", losses(&chosen));
    let seal = RecoveryOrder::seal_of(chosen.iter().map(|it| it.stranding.seal));
    let order = RecoveryOrder { lost, seal, until: wall_clock() + ORDER_LIFETIME_MILLIS };
    target.annotate(RECOVER_ANNOTATION, Some(serde_json::to_string(&order)?)).await?;
    let has_ended = tokio::select! {
        ended = timeout(PATIENCE, until_led(&target, &chosen)) => ended.is_ok(),
        _ = tokio::signal::ctrl_c() => false,
    };
    target.annotate(RECOVER_ANNOTATION, None).await?;
    ensure!(
        has_ended,
        "not all of them have a leader yet, and the order is withdrawn; `ballast recover` shows what is left"
    );
    println!("Recovered: {}. Until more copies have caught up, each acknowledges writes from one.", chosen.len());
    if chosen.len() < status.stranded.len() {
        println!("Left alone, since they lack other nodes too: {}.", status.stranded.len() - chosen.len());
    }
    Ok(())
}

fn choose<'a>(status: &'a Status, lost: &BTreeSet<NodeId>) -> anyhow::Result<Vec<&'a StrandedStatus>> {
    ensure!(!status.stranded.is_empty(), "no partition or shard needs recovery");
    let absent = absent_nodes(&status.stranded);
    if let Some(&id) = lost.difference(&absent).next() {
        match status.nodes.iter().find(|node| node.id == id) {
            None => bail!("there is no node {id}"),
            Some(node) if node.up => bail!("node {id} is up and has its data, so it is not lost"),
            Some(_) => bail!("nothing that needs recovery has a voter on node {id}"),
        }
    }
    let chosen: Vec<_> = status.stranded.iter().filter(|it| it.stranding.is_explained_by(lost)).collect();
    ensure!(!chosen.is_empty(), "name all that are lost with --lost; these nodes are missed: {}", ids(&absent));
    Ok(chosen)
}

async fn until_led(target: &Target, chosen: &[&StrandedStatus]) {
    // A restarting operator gives no status.
    while !target.status().await.is_ok_and(|status| chosen.iter().all(|it| has_leader(&status, &it.subject))) {
        sleep(LOOK_INTERVAL).await;
    }
}

fn has_leader(status: &Status, subject: &Subject) -> bool {
    match subject {
        Subject::Shard { name, .. } => status.shards.iter().any(|it| it.name == *name && it.group.leader.is_some()),
        Subject::Partition { topic, partition } => {
            let found = status.topics.iter().find(|it| it.name == *topic);
            found.and_then(|it| it.partitions.get(*partition as usize)?.group.leader).is_some()
        }
        Subject::Deleted(_) => status.stranded.iter().all(|it| it.subject != *subject),
    }
}

fn preview(stranded: &[&StrandedStatus]) -> String {
    if stranded.is_empty() {
        return "No partition or shard needs recovery. A node counts as missing once it has been down for 5 s.".into();
    }
    let absent = absent_nodes(stranded.iter().copied());
    let lost = if absent.is_empty() { String::new() } else { format!(" --lost {}", ids(&absent)) };
    format!(
        "{}\n\nNothing has changed. A missing node that comes back with its data loses nothing.\n\
         If none will, run this command with:{lost} --accept-loss",
        losses(stranded)
    )
}

fn losses(stranded: &[&StrandedStatus]) -> String {
    let row = |it: &&StrandedStatus| {
        let (name, contents) = match &it.subject {
            Subject::Shard { name, collections } if collections.is_empty() => (name.clone(), "writes".into()),
            Subject::Shard { name, collections } => (name.clone(), format!("its writes to {}", collections.join(", "))),
            Subject::Partition { topic, partition } => (format!("{topic}/{partition}"), contents_of(topic).into()),
            Subject::Deleted(id) => (format!("deleted ({id})"), "records".into()),
        };
        let extent = match (it.stranding.end, it.known_end) {
            (None, _) => "all".to_owned(),
            (Some(end), Some(known)) if known > end => format!("from offset {end} on (it had reached {known})"),
            (Some(end), _) => format!("from offset {end} on"),
        };
        [name, ids(&it.stranding.absent), ids(&it.stranding.survivors), format!("{contents}: {extent}")]
    };
    table(["CANNOT ELECT", "MISSING", "SURVIVORS", "MAY BE LOST"], stranded.iter().map(row))
}

fn contents_of(topic: &str) -> &'static str {
    match topic {
        OFFSETS_TOPIC => "consumer groups and their offsets",
        TRANSACTIONS_TOPIC => "the state of transactions",
        _ => "records",
    }
}

fn absent_nodes<'a>(stranded: impl IntoIterator<Item = &'a StrandedStatus>) -> BTreeSet<NodeId> {
    stranded.into_iter().flat_map(|it| &it.stranding.absent).copied().collect()
}

fn ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> String {
    nodes.into_iter().map(NodeId::to_string).collect::<Vec<_>>().join(",")
}
