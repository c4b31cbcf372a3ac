use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, GroupMaxSizeReached, MemberIdRequired, UnknownMemberId};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot::error::TryRecvError;

use super::{Bench, ORIGIN};
use crate::groups::{Awaited, Caller, Origin};

const SECOND: Duration = Duration::from_secs(1);

pub(super) fn join_request(member: &StrBytes, instance: &Option<StrBytes>, metadata: Bytes) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_member_id(member.clone())
        .with_group_instance_id(instance.clone())
        .with_session_timeout_ms(10_000)
        .with_rebalance_timeout_ms(20_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("p".into()).with_metadata(metadata)])
}

fn newcomer(bench: &mut Bench) -> Result<Awaited<JoinGroupResponse>, ResponseError> {
    let request = join_request(&StrBytes::new(), &None, Bytes::new());
    bench.with(|group, step| group.join(&request, Origin { version: 3, ..ORIGIN }, step))
}

#[derive(Default)]
enum Doing {
    #[default]
    Nothing,
    Joining(Awaited<JoinGroupResponse>),
    Syncing(Awaited<SyncGroupResponse>),
    Working,
}

#[derive(Default)]
struct Client {
    id: StrBytes,
    instance: Option<StrBytes>,
    generation: i32,
    doing: Doing,
}

/// `None` while it waits. A coordinator that is gone is a passing error.
fn arrived<T>(awaited: &mut Awaited<T>) -> Option<Result<T, ResponseError>> {
    match awaited.try_recv() {
        Err(TryRecvError::Empty) => None,
        answer => Some(answer.unwrap_or(Err(ResponseError::NotCoordinator))),
    }
}

impl Client {
    /// Leaders put a number of their own into every share. `deals` has that of each generation.
    fn act(&mut self, bench: &mut Bench, deals: &mut BTreeMap<i32, Bytes>) {
        match self.next(bench, deals) {
            Some(Ok(doing)) => self.doing = doing,
            Some(Err(UnknownMemberId)) => (self.id, self.doing) = Default::default(),
            Some(Err(_)) => self.doing = Doing::Nothing,
            None => {}
        }
    }

    fn next(&mut self, bench: &mut Bench, deals: &mut BTreeMap<i32, Bytes>) -> Option<Result<Doing, ResponseError>> {
        Some(match &mut self.doing {
            Doing::Nothing => {
                let request = join_request(&self.id, &self.instance, vec![bench.random.u8(..2)].into());
                bench.with(|group, step| group.join(&request, ORIGIN, step)).map(Doing::Joining)
            }
            Doing::Joining(awaited) => arrived(awaited)?.and_then(|joined| {
                (self.id, self.generation) = (joined.member_id, joined.generation_id);
                (joined.error_code == 0).then_some(()).ok_or(MemberIdRequired)?;
                let share = SyncGroupRequestAssignment::default();
                let share = share.with_assignment(bench.random.u64(..).to_string().into());
                let request = SyncGroupRequest::default()
                    .with_member_id(self.id.clone())
                    .with_group_instance_id(self.instance.clone())
                    .with_generation_id(self.generation)
                    .with_assignments(
                        joined.members.into_iter().map(|m| share.clone().with_member_id(m.member_id)).collect(),
                    );
                bench.with(|group, step| group.sync(&request, step)).map(Doing::Syncing)
            }),
            Doing::Syncing(awaited) => arrived(awaited)?.map(|synced| {
                assert!(!synced.assignment.is_empty());
                assert_eq!(*deals.entry(self.generation).or_insert(synced.assignment.clone()), synced.assignment);
                Doing::Working
            }),
            Doing::Working => {
                let caller = Caller::new(&self.id, &self.instance);
                bench.with(|group, step| group.heartbeat(caller, self.generation, step)).map(|()| Doing::Working)
            }
        })
    }
}

#[test]
fn a_generation_has_one_assignment_and_the_group_settles_after_any_faults() {
    for seed in 0..150 {
        let (mut bench, mut deals) = (Bench::new(seed), BTreeMap::new());
        // A commit keeps the group, and its count of generations, while it is empty.
        bench.commit(("t1", 0), 0, None).unwrap();
        let instances = [None, None, None, Some("a".into()), Some("b".into())];
        let mut clients = instances.map(|instance| Client { instance, ..Client::default() });
        for _ in 0..300 {
            let client = &mut clients[bench.random.usize(..5)];
            match bench.random.u8(..60) {
                0 => bench.fail_over_unchanged(),
                1 => (client.id, client.doing) = Default::default(),
                2 => client.doing = Doing::Nothing,
                3 => drop(bench.with(|group, step| group.leave(&[Caller::new(&client.id, &client.instance)], step))),
                4..8 => bench.pass(SECOND * fastrand::u32(..6)),
                _ => client.act(&mut bench, &mut deals),
            }
        }
        let mut run = |bench: &mut Bench| {
            for _ in 0..60 {
                clients.iter_mut().for_each(|client| client.act(bench, &mut deals));
                bench.pass(SECOND);
            }
            assert!(clients.iter().all(|client| matches!(client.doing, Doing::Working)), "seed {seed}");
        };
        run(&mut bench);
        bench.fail_over_unchanged();
        let written = bench.log.len();
        run(&mut bench);
        assert_eq!((bench.state(), bench.log.len()), ("Stable", written), "seed {seed}");
        bench.pass(11 * SECOND);
        assert_eq!(bench.state(), "Empty", "seed {seed}");
    }
}

#[test]
fn a_first_rebalance_waits_while_members_keep_coming_but_not_past_its_timeout() {
    for (gap, members) in [(4, 1), (2, 10)] {
        let mut bench = Bench::new(0);
        let mut first = newcomer(&mut bench).unwrap();
        let joined = loop {
            bench.pass(gap * SECOND);
            match arrived(&mut first) {
                Some(joined) => break joined.unwrap(),
                None => drop(newcomer(&mut bench).unwrap()),
            }
        };
        assert_eq!(joined.members.len(), members);
    }
}

#[test]
fn a_full_node_refuses_new_members_and_has_room_again_once_they_are_gone() {
    let mut bench = Bench::new(0);
    bench.room = 10_000;
    let refusal = (0..20).find_map(|_| newcomer(&mut bench).err());
    assert_eq!(refusal, Some(GroupMaxSizeReached));
    bench.pass(3600 * SECOND);
    assert_eq!((bench.coordinator.bytes(), bench.coordinator.deadline()), (0, None));
    bench.fail_over();
    assert_eq!(bench.state(), "Dead");
}
