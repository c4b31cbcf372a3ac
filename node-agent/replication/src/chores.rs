//! What groups wait for, on one task for the whole node: syncs, ticks and work that needs the host.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};

use ballast_control::{Epoch, NodeId};
use ballast_log::Ticket;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use crate::protocol::TICK;
use crate::{Group, Host, snapshot};

/// A group asks for each kind once until it is done, which bounds the queue.
pub(crate) enum Chore {
    AwaitSync(Weak<Group>, Ticket),
    Tick(Weak<Group>),
    SendSnapshot(Weak<Group>, NodeId, Epoch),
    /// To send this many bytes of a backlog.
    Permit(Weak<Group>, NodeId, usize),
    Erase(Weak<Group>),
}

pub(crate) async fn run(host: Arc<Host>, mut chores: UnboundedReceiver<Chore>) {
    let mut durable = host.services.disk.durable();
    let mut syncing: BTreeMap<Ticket, Vec<Weak<Group>>> = BTreeMap::new();
    let mut ticking: Vec<Weak<Group>> = Vec::new();
    let mut timer = std::pin::pin!(sleep(TICK));
    loop {
        tokio::select! {
            biased;
            () = &mut timer, if !ticking.is_empty() => {
                mem::take(&mut ticking).iter().filter_map(Weak::upgrade).for_each(|group| group.tick());
            }
            Ok(()) = durable.changed() => {}
            Some(chore) = chores.recv() => match chore {
                Chore::AwaitSync(group, ticket) => syncing.entry(ticket).or_default().push(group),
                Chore::Tick(group) => {
                    if ticking.is_empty() {
                        timer.as_mut().reset(Instant::now() + TICK);
                    }
                    ticking.push(group);
                }
                Chore::SendSnapshot(group, node, epoch) => drop(tokio::spawn(snapshot::offer(group, node, epoch))),
                Chore::Permit(group, node, bytes) => drop(tokio::spawn(Group::permit(group, node, bytes))),
                Chore::Erase(group) => drop(tokio::spawn(host.clone().erase(group))),
            },
        }
        let durable = *durable.borrow_and_update();
        while let Some(first) = syncing.first_entry().filter(|first| *first.key() <= durable) {
            first.remove().iter().filter_map(Weak::upgrade).for_each(|group| group.synced(durable));
        }
    }
}
