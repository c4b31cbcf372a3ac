//! The group coordinator.
//!
//! This file is the shell: it reads the clocks, and gives each request its turn at the [`Coordinator`] of one
//! partition of `__consumer_offsets`. All below it are state machines, which act through a [`Step`].

mod classic;
mod consumer;
mod coordinator;
mod group;
mod offsets;
mod records;
mod report;
mod roster;
mod step;
#[cfg(test)]
mod tests;
mod world;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::settings::OFFSETS_TOPIC;
use ballast_control::{Moment, ids};
use ballast_replication::Locked;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, InvalidGroupId, NotCoordinator};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

pub(crate) use self::consumer::check_heartbeat;
pub(crate) use self::coordinator::Coordinator;
pub(crate) use self::group::{Committer, Group};
pub(crate) use self::offsets::{Committed, Offsets};
pub(crate) use self::roster::{Caller, Origin};
pub(crate) use self::step::Step;
pub(crate) use self::world::World;
use crate::access::Permit;
use crate::error::Failure;
use crate::ledger::{Entry, Ledger, Seat, Seats, Turn, settle};
use crate::{Broker, wall_clock};

/// Old versions of the protocol, and the keys of records, have no room for a longer string.
pub(crate) const MAX_NAME_BYTES: usize = i16::MAX as usize;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The name of a group, member, topic or protocol, copied out of its request.
type Name = Arc<str>;

pub(crate) fn text(name: &str) -> StrBytes {
    name.to_owned().into()
}

/// The answer to a request that may have to wait for other members.
pub(crate) type Awaited<T> = oneshot::Receiver<Result<T, ResponseError>>;
type Waiter<T> = oneshot::Sender<Result<T, ResponseError>>;

fn tell<T>(waiter: Option<Waiter<T>>, answer: Result<T, ResponseError>) {
    waiter.map(|waiter| waiter.send(answer).ok());
}

fn at_once<T>(answer: T) -> Awaited<T> {
    let (waiter, awaited) = oneshot::channel();
    waiter.send(Ok(answer)).ok();
    awaited
}

#[derive(Default)]
pub(crate) struct Groups {
    seats: Seats<Seated>,
    world: Mutex<Option<Arc<World>>>,
    /// What all seats hold.
    held_bytes: Arc<AtomicUsize>,
}

pub(crate) async fn run(broker: Arc<Broker>) {
    tokio::join!(Seats::run(broker.clone(), |broker| &broker.groups.seats), report::run(&broker));
}

fn world(broker: &Broker) -> Result<Arc<World>, ResponseError> {
    let topics = broker.topics().map_err(|_| CoordinatorNotAvailable)?;
    let mut world = broker.groups.world.lock();
    world.take_if(|world| !Arc::ptr_eq(&world.topics, &topics));
    Ok(world.get_or_insert_with(|| Arc::new(World::new(topics))).clone())
}

/// This node's place as the coordinator of some groups.
pub(crate) struct Desk<'a> {
    broker: &'a Broker,
    seat: Arc<Seat<Seated>>,
    pub(crate) world: Arc<World>,
}

impl<'a> Desk<'a> {
    pub(crate) async fn of(broker: &'a Broker, permit: Permit<'_>, group: &str) -> Result<Self, ResponseError> {
        permit.group(group)?;
        if group.len() > MAX_NAME_BYTES {
            return Err(InvalidGroupId);
        }
        Ok(Self { broker, seat: broker.groups.seats.of(broker, group).await?, world: world(broker)? })
    }

    /// For the requests of members. Only groups that merely store offsets may have an empty name.
    pub(crate) async fn of_named(broker: &'a Broker, permit: Permit<'_>, group: &str) -> Result<Self, ResponseError> {
        if group.is_empty() {
            permit.group(group).and(Err(InvalidGroupId))
        } else {
            Self::of(broker, permit, group).await
        }
    }

    pub(crate) async fn all(broker: &'a Broker) -> Result<Vec<Self>, ResponseError> {
        let (seats, world) = (broker.groups.seats.all(broker).await?, world(broker)?);
        Ok(seats.into_iter().map(|seat| Self { broker, seat, world: world.clone() }).collect())
    }

    pub(crate) fn partition(&self) -> &ballast_replication::Group {
        &self.seat.group
    }

    /// Acts on one group, which is blank if it does not exist. Returns once all that `act` wrote or saw is committed.
    pub(crate) async fn change<T, E: From<ResponseError>>(
        &self,
        group: &str,
        act: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.change_if(|_| Ok(()), group, act).await
    }

    /// Runs `check` under the same hold of the partition's lock.
    pub(crate) async fn change_if<T, E: From<ResponseError>>(
        &self,
        check: impl FnOnce(&mut Locked<'_>) -> Result<(), E>,
        group: &str,
        act: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let change = self.seat.change(|turn| {
            check(turn.locked)?;
            step(self.broker, turn, |coordinator, step| coordinator.with(group, step, act))?
        });
        change.await?
    }

    /// For a request that the group answers later.
    pub(crate) async fn wait<T>(
        &self,
        group: &str,
        act: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<Awaited<T>, ResponseError>,
    ) -> Result<T, ResponseError> {
        let awaited = self.change(group, act).await?;
        let answer = tokio::select! {
            answer = awaited => answer.unwrap_or(Err(NotCoordinator)),
            error = self.seat.cut_off() => return Err(error),
        };
        // The turn that gave the answer may have written what it rests on.
        self.seat.change(|_| answer).await?
    }

    /// Sees every change that any coordinator has acknowledged.
    pub(crate) async fn read<T>(&self, look: impl FnOnce(&Coordinator) -> T) -> Result<T, ResponseError> {
        self.seat.read(|seated| look(&seated.coordinator)).await
    }
}

#[derive(Default)]
struct Seated {
    coordinator: Coordinator,
    /// Rings when the earliest deadline has come nearer.
    alarm: Arc<Notify>,
    /// The node's count of bytes, and this seat's part of it.
    share: Option<(Arc<AtomicUsize>, usize)>,
}

impl Drop for Seated {
    fn drop(&mut self) {
        if let Some((all, own)) = &self.share {
            all.fetch_sub(*own, Relaxed);
        }
    }
}

fn step<T>(
    broker: &Broker,
    Turn { state, batch, .. }: Turn<'_, '_, Seated>,
    act: impl FnOnce(&mut Coordinator, &mut Step<'_>) -> T,
) -> Result<T, ResponseError> {
    let Seated { coordinator, alarm, share } = state;
    // Taken under the lock, so that a group never goes back to an older one.
    let world = world(broker)?;
    let (all, own) = share.get_or_insert_with(|| (broker.groups.held_bytes.clone(), 0));
    let room = (broker.memory_bytes / 2).saturating_sub(all.load(Relaxed));
    let deadline = coordinator.deadline();
    let result = act(coordinator, &mut Step::new(&world, Moment::now(), wall_clock(), room, ids::random, batch));
    // A fall wraps around.
    all.fetch_add(coordinator.bytes().wrapping_sub(std::mem::replace(own, coordinator.bytes())), Relaxed);
    if coordinator.deadline().is_some_and(|next| deadline.is_none_or(|earlier| next < earlier)) {
        alarm.notify_one();
    }
    Ok(result)
}

impl Ledger for Seated {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn replay(&mut self, entry: Entry<'_>) -> io::Result<()> {
        self.coordinator.replay(entry)
    }

    fn loaded(&mut self, catalog: &Catalog) {
        self.coordinator.loaded(Moment::now(), &world::Rules::of(catalog));
    }

    async fn tend(seat: &Arc<Seat<Self>>, broker: &Arc<Broker>) {
        let (mut catalogs, mut was_cut_off) = (broker.host.catalog_changes(), false);
        loop {
            let Ok((deadline, alarm)) = tick(seat, broker, was_cut_off).await else {
                was_cut_off = true;
                sleep(RETRY_PAUSE).await;
                continue;
            };
            was_cut_off = false;
            tokio::select! {
                () = sleep(deadline.unwrap_or_default().since(Moment::now())), if deadline.is_some() => {}
                () = alarm.notified() => {}
                _ = catalogs.changed() => {}
            }
        }
    }
}

/// Members are not to blame for their silence while the coordinator was cut off.
async fn tick(
    seat: &Seat<Seated>,
    broker: &Broker,
    was_cut_off: bool,
) -> Result<(Option<Moment>, Arc<Notify>), Failure> {
    let ticked = seat.turn(|turn| {
        let alarm = turn.state.alarm.clone();
        step(broker, turn, |coordinator, step| {
            if was_cut_off {
                coordinator.resume(step.now, &step.world.rules);
            }
            coordinator.tick(step);
            (coordinator.deadline(), alarm)
        })
    });
    let (next, commit) = ticked.await?;
    settle(commit).await?;
    Ok(next?)
}
