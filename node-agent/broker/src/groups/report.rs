//! Tells the operator where this node's groups stand, from which it works out their lag.

use std::time::Duration;

use ballast_control::messages::Commits;
use ballast_control::{GroupId, Offset};
use kafka_protocol::ResponseError;

use super::world::owner;
use super::{Coordinator, Desk, World};
use crate::Broker;

const PAUSE: Duration = Duration::from_secs(2);
/// A report holds about 65,000 offsets. A group that does not fit is left out, since a part would understate its lag.
const MAX_BYTES: usize = 1 << 20;
const OFFSET_BYTES: usize = 16;
const GROUP_BYTES: usize = 64;

pub(super) async fn run(broker: &Broker) {
    let mut reported = Vec::new();
    loop {
        tokio::time::sleep(PAUSE).await;
        let Ok(desks) = Desk::all(broker).await else { continue };
        // Whatever a report holds is in these logs.
        let end = |desk: &Desk<'_>| (desk.partition().id(), desk.partition().lock().log().end());
        let ends: Vec<_> = desks.iter().map(end).collect();
        if ends == reported {
            continue;
        }
        reported.clear();
        let (mut commits, mut room) = (Vec::new(), MAX_BYTES);
        for (desk, end) in desks.iter().zip(ends) {
            if let Ok(found) = of_desk(desk, &mut room).await {
                commits.extend(found);
                reported.push(end);
            }
        }
        broker.host.report_commits(commits);
    }
}

/// A turn takes in the markers of transactions. Nothing rests on a report, so it does not wait for a commit.
async fn of_desk(desk: &Desk<'_>, room: &mut usize) -> Result<Vec<Commits>, ResponseError> {
    Ok(desk.seat.turn(|turn| gather(&turn.state.coordinator, &desk.world, room)).await?.0)
}

fn gather(coordinator: &Coordinator, world: &World, room: &mut usize) -> Vec<Commits> {
    let reports = coordinator.groups().filter_map(|(name, group)| {
        let left = room.checked_sub(GROUP_BYTES + name.len())?;
        let live = group.offsets.committed().filter(|(_, committed)| !world.is_deleted(committed.topic));
        let offsets = live.filter_map(|(index, committed)| {
            let partition = GroupId { owner: owner(committed.topic), index: index.try_into().ok()? };
            Some((partition, Offset(committed.offset.try_into().ok()?)))
        });
        let offsets: Vec<_> = offsets.take(left / OFFSET_BYTES + 1).collect();
        *room = left.checked_sub(offsets.len() * OFFSET_BYTES)?;
        Some(Commits { group: name.to_owned(), members: group.member_count() as u32, offsets })
    });
    reports.collect()
}
