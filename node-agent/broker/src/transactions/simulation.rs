//! The real coordinator and producer state, on a network that loses, delays and repeats, with failovers of both.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use ballast_control::{GroupId, Offset, OwnerId};
use ballast_log::batch::{self, Header};
use kafka_protocol::ResponseError::{self, ConcurrentTransactions, CoordinatorLoadInProgress};

use super::coordinator::{Coordinator, Decision};
use super::pass::Pass;
use super::transaction::{Context, Transaction};
use crate::partition::{Aborted, Identity, Marker, Producers, Write};
use crate::records::TRANSACTIONAL;

const PARTITIONS: usize = 3;
const TIMEOUT_MS: i32 = 1500;
const NEVER_MS: i64 = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Init,
    Add(usize),
    Write(usize),
    End { commits: bool },
}

/// The first client has the second part of KIP-890, and the other does not.
#[derive(Clone, Copy, PartialEq)]
struct Request {
    client: usize,
    producer: Identity,
    /// Names one transaction, and is the value of its records.
    tag: u32,
    action: Action,
}

#[derive(Clone)]
enum Message {
    ToCoordinator(Request),
    ToPartition(Request, usize),
    Admit(Request, usize, Offset),
    Admitted(Request, usize, Pass),
    Reply(Request, Result<Identity, ResponseError>),
    Marker(Marker, usize),
    Marked(Marker, usize),
}

/// A log whose uncommitted tail a failover may lose, with the messages that wait for its commit.
#[derive(Default)]
struct Replicated<T> {
    entries: Vec<T>,
    commit: usize,
    waiting: Vec<Message>,
}

impl<T> Replicated<T> {
    fn commit(&mut self) -> Vec<Message> {
        self.commit = self.entries.len();
        take(&mut self.waiting)
    }

    fn fail_over(&mut self) {
        self.entries.truncate(fastrand::usize(self.commit..=self.entries.len()));
        self.waiting.clear();
    }
}

#[derive(Default)]
struct Partition {
    /// The producer and tag of each record. `None` is a marker.
    log: Replicated<Option<(i64, u32)>>,
    producers: Producers,
    aborted: Vec<Aborted>,
}

impl Partition {
    fn append(&mut self, header: Header, batch: &[u8], tag: Option<u32>) {
        let base_offset = Offset(self.log.entries.len() as u64);
        self.producers
            .append(Write::of(&Header { base_offset, end_offset: base_offset + 1, ..header }, batch).unwrap(), 0);
        self.log.entries.push(tag.map(|tag| (header.producer_id, tag)));
    }

    fn visible(&self) -> BTreeSet<u32> {
        let is_aborted =
            |id, at| self.aborted.iter().any(|it| it.producer_id == id && (it.first..it.marker).contains(&at));
        let records = (0..).map(Offset).zip(&self.log.entries).filter_map(|(at, entry)| entry.zip(Some(at)));
        records.filter(|&((id, _), at)| !is_aborted(id, at)).map(|((_, tag), _)| tag).collect()
    }
}

/// What a client knows of one of its transactions.
#[derive(Default)]
struct Intent {
    written: BTreeSet<usize>,
    may_commit: bool,
    has_committed: bool,
}

#[derive(Default)]
struct World {
    now: i64,
    network: Vec<Message>,
    /// Copies that come much later.
    delayed: Vec<Message>,
    log: Replicated<(Arc<str>, Option<Transaction>)>,
    coordinator: Coordinator,
    /// It still vouches for writes.
    deposed: Coordinator,
    /// Each with the partitions that have not answered.
    deliveries: Vec<(Decision, Vec<GroupId>)>,
    partitions: [Partition; PARTITIONS],
    /// What each client repeats until it has an answer.
    clients: Vec<Request>,
    intents: BTreeMap<u32, Intent>,
}

fn group(index: usize) -> GroupId {
    GroupId { owner: OwnerId(1), index: index as u32 }
}

impl World {
    fn context(&self) -> Context {
        Context { now: self.now, new_producer_id: || fastrand::i64(0..), max_bytes: usize::MAX }
    }

    fn store(&mut self) {
        self.log.entries.extend(self.coordinator.take_records().map(|(id, state)| (id, state.cloned())));
    }

    fn replay(&self, end: usize) -> Coordinator {
        let mut coordinator = Coordinator::default();
        self.log.entries[..end].iter().for_each(|(id, state)| drop(coordinator.put(id, state.clone())));
        coordinator
    }

    fn step(&mut self, has_faults: bool) {
        self.now += 1;
        let index = fastrand::usize(..PARTITIONS);
        match fastrand::u32(..1000) {
            0..4 if has_faults => {
                self.deposed = self.replay(self.log.commit);
                self.log.fail_over();
                self.coordinator = self.replay(self.log.entries.len());
                self.coordinator.resume();
                self.deliveries.clear();
            }
            4..12 if has_faults => {
                let partition = &mut self.partitions[index];
                partition.log.fail_over();
                partition.producers.truncate(Offset(partition.log.entries.len() as u64));
            }
            12 if has_faults => self.now += i64::from(TIMEOUT_MS),
            13..80 if has_faults => {
                let request = self.clients[fastrand::usize(..2)];
                self.network.push(match request.action {
                    Action::Write(index) => Message::ToPartition(request, index),
                    _ => Message::ToCoordinator(request),
                });
            }
            80..160 => self.tend(),
            160..340 => {
                let Partition { log, producers, aborted } = &mut self.partitions[index];
                self.network.extend(log.commit());
                producers.commit(Offset(log.commit as u64), |abort| aborted.push(abort));
            }
            340..360 if !self.delayed.is_empty() => {
                self.network.push(self.delayed.swap_remove(fastrand::usize(..self.delayed.len())));
            }
            360.. if !self.network.is_empty() => {
                let message = self.network.swap_remove(fastrand::usize(..self.network.len()));
                match fastrand::u8(..12) {
                    0 if has_faults => return,
                    1 if has_faults => self.delayed.push(message.clone()),
                    _ => {}
                }
                self.deliver(message);
            }
            _ => {}
        }
    }

    fn tend(&mut self) {
        for (decision, _) in self.deliveries.extract_if(.., |(_, left)| left.is_empty()) {
            self.coordinator.complete(&decision, self.now);
        }
        self.coordinator.tick(NEVER_MS, self.context());
        self.store();
        self.network.extend(self.log.commit());
        self.deliveries.extend(self.coordinator.take_decisions().into_iter().map(|it| (it.clone(), it.partitions)));
        for (decision, left) in &self.deliveries {
            self.network.extend(left.iter().map(|group| Message::Marker(decision.marker, group.index as usize)));
        }
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::ToCoordinator(request) => {
                let answer = self.coordinate(request);
                self.log.waiting.push(Message::Reply(request, answer));
            }
            Message::ToPartition(request, index) => {
                let partition = &self.partitions[index];
                self.network.push(match Pass::of_open(&partition.producers, request.producer) {
                    Some(pass) => Message::Admitted(request, index, pass),
                    None => Message::Admit(request, index, Offset(partition.log.commit as u64)),
                });
            }
            Message::Admit(request @ Request { client, producer, .. }, index, since) => {
                let (context, enrols) = (self.context(), client == 0);
                let admit = |coordinator: &mut Coordinator| {
                    let admission =
                        coordinator.admit(&client.to_string(), producer, &[group(index)], enrols, context)?;
                    Pass::vouched(producer, &admission, group(index), since).map_err(|failure| failure.code)
                };
                let stale = (!enrols && fastrand::bool()).then(|| admit(&mut self.deposed).ok()).flatten();
                self.log.waiting.push(match stale.map_or_else(|| admit(&mut self.coordinator), Ok) {
                    Ok(pass) => Message::Admitted(request, index, pass),
                    Err(error) => Message::Reply(request, Err(error)),
                });
            }
            Message::Admitted(request @ Request { producer, tag, .. }, index, pass) => {
                let partition = &mut self.partitions[index];
                let outcome = pass.holds(&partition.producers).map_err(|failure| failure.code);
                if outcome.is_ok() {
                    let Identity { id: producer_id, epoch: producer_epoch } = producer;
                    let header = Header { attributes: TRANSACTIONAL, producer_id, producer_epoch, ..Header::new(1, 0) };
                    partition.append(header, &[], Some(tag));
                }
                partition.log.waiting.push(Message::Reply(request, outcome.map(|()| producer)));
            }
            Message::Marker(marker, index) => {
                let (partition, batch) = (&mut self.partitions[index], marker.batch(0));
                if partition.producers.lacks(&marker) {
                    batch::split(&batch).for_each(|(header, batch)| partition.append(header, batch, None));
                }
                partition.log.waiting.push(Message::Marked(marker, index));
            }
            Message::Marked(marker, index) => {
                for (_, left) in self.deliveries.iter_mut().filter(|(decision, _)| decision.marker == marker) {
                    left.retain(|other| *other != group(index));
                }
            }
            Message::Reply(request, answer) if request == self.clients[request.client] => self.go_on(request, answer),
            Message::Reply(..) => {}
        }
        self.store();
    }

    fn coordinate(&mut self, Request { client, producer, action, .. }: Request) -> Result<Identity, ResponseError> {
        let (id, context) = (&client.to_string(), self.context());
        let claimed = Some(producer).filter(|producer| *producer != Identity::NONE);
        match action {
            Action::Init => self.coordinator.init(id, claimed, TIMEOUT_MS, context),
            Action::End { commits } => {
                self.coordinator.step(id, context, |it| it.end(producer, commits, client == 0, context))
            }
            Action::Add(index) | Action::Write(index) => {
                self.coordinator.step(id, context, |it| it.enrol(producer, &[group(index)], context)).map(|()| producer)
            }
        }
    }

    /// A client's next request.
    fn go_on(&mut self, request: Request, answer: Result<Identity, ResponseError>) {
        let (client, new_tag) = (request.client, self.intents.len() as u32 + 1);
        let intent = self.intents.entry(request.tag).or_default();
        let begin = |index| if client == 0 { Action::Write(index) } else { Action::Add(index) };
        let first = fastrand::usize(..PARTITIONS);
        let (producer, tag, action) = match (answer, request.action) {
            (Err(ConcurrentTransactions | CoordinatorLoadInProgress), _) => return,
            (Err(_), Action::Init) => (Identity::NONE, new_tag, Action::Init),
            (Err(_), _) => (request.producer, new_tag, Action::Init),
            (Ok(producer), Action::Add(index)) => (producer, request.tag, Action::Write(index)),
            (Ok(producer), Action::Write(index)) => {
                intent.written.insert(index);
                let is_last = index + 1 == PARTITIONS;
                intent.may_commit = is_last && fastrand::u8(..3) > 0;
                (
                    producer,
                    request.tag,
                    if is_last { Action::End { commits: intent.may_commit } } else { begin(index + 1) },
                )
            }
            (Ok(producer), action) => {
                intent.has_committed = action == Action::End { commits: true };
                (producer, new_tag, begin(first))
            }
        };
        self.intents.entry(tag).or_default();
        self.clients[client] = Request { client, producer, tag, action };
        if client == 1 && tag != request.tag {
            // Without a new epoch for each transaction, a request that comes this late can tear the next one.
            let is_harmless = |message: &Message| match message {
                Message::ToCoordinator(late) | Message::ToPartition(late, _) | Message::Admit(late, ..) => {
                    late.client == 0
                }
                _ => true,
            };
            self.network.retain(is_harmless);
            self.delayed.retain(is_harmless);
        }
    }
}

#[test]
fn no_transaction_hangs_or_tears() {
    let (mut commits, mut producers) = (0, BTreeSet::new());
    for seed in 0..25 {
        fastrand::seed(seed);
        let mut world = World::default();
        for client in 0..2 {
            // Close to the last epoch, so that ids roll over.
            let mut transaction = Transaction::new(TIMEOUT_MS, world.context());
            transaction.producer.epoch = i16::MAX - fastrand::i16(1..20);
            world.log.entries.push((client.to_string().into(), Some(transaction)));
            world.clients.push(Request { client, producer: Identity::NONE, tag: 0, action: Action::Init });
        }
        world.log.commit();
        world.coordinator = world.replay(2);
        (0..20_000).for_each(|_| world.step(true));
        (0..4 * TIMEOUT_MS).for_each(|_| world.step(false));

        let visible = world.partitions.each_ref().map(Partition::visible);
        assert!(world.partitions.iter().all(|it| it.producers.unstable().next().is_none()), "seed {seed} hangs");
        for (tag, Intent { written, may_commit, has_committed }) in &world.intents {
            let shown: BTreeSet<_> = (0..PARTITIONS).filter(|&index| visible[index].contains(tag)).collect();
            let is_whole = if shown.is_empty() { !has_committed } else { *may_commit && shown == *written };
            assert!(is_whole, "seed {seed}: transaction {tag} wrote to {written:?}, and shows in {shown:?}");
            commits += usize::from(*has_committed);
        }
        producers.extend(world.partitions[2].producers.all().map(|(id, _)| id));
    }
    assert!(commits > 400 && producers.len() > 60, "{commits} commits by {} producers prove little", producers.len());
}
