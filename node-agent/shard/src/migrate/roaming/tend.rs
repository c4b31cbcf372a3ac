//! Takes the steps of the copies that this node serves.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Migration, Phase, ShardKind};
use ballast_control::messages::{Change, ChunkChange};
use ballast_control::{Epoch, GroupId, OwnerId};
use ballast_replication::{Group, Host};
use futures::future::try_join_all;
use rustc_hash::FxHashMap;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::asks::look;
use super::fetch::{Fetch, Pace, roster, sources};
use super::parts::{Part, errand, misfit};
use super::record;
use super::steps::{Outlook, Step, Word};
use crate::Shards;
use crate::draft::Draft;
use crate::gate::{Gate, PATIENCE};
use crate::machine::Replica;
use crate::merge::chunks::Eviction;
use crate::migrate::mending::salvage;
use crate::migrate::post::{Post, commit};
use crate::migrate::records::{Passage, Transit};
use crate::migrate::source::{Copier, Sieve};
use crate::migrate::tend::{Leader, intent_of};
use crate::protocol::Failure;

const PAUSE: Duration = Duration::from_millis(100);
/// A move that is not decided yet fails once a copy has been out of reach for this long, which outlasts a restart.
const ABSENCE_LIMIT: Duration = Duration::from_secs(10);

struct Mover<'a> {
    copy: &'a Leader<'a>,
    fetch: Option<Fetch<'a>>,
    /// When it last saw every copy of the move.
    saw_all_at: Instant,
}

/// What a step rests on.
struct Situation {
    catalog: Arc<Catalog>,
    last: Option<Transit>,
    passage: Passage,
    part: Option<Part>,
    word: Word,
}

enum Next {
    Now,
    AfterPause,
    /// Only the catalog can bring more work.
    OnNews,
}

pub(crate) async fn tend(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    let mut running: FxHashMap<(GroupId, Epoch), JoinHandle<()>> = FxHashMap::default();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let copies = catalog.shards().filter(|it| it.kind == ShardKind::AnyReplica).flat_map(|shard| shard.groups());
        let with_term = |group: Arc<Group>| {
            let term = group.lock().serving()?;
            Some(((group.id(), term.epoch), group))
        };
        let serving: FxHashMap<_, _> = copies.filter_map(|copy| host.group(copy)).filter_map(with_term).collect();
        running.extract_if(|key, _| !serving.contains_key(key)).for_each(|(_, task)| task.abort());
        for (key, group) in serving {
            running.entry(key).or_insert_with(|| tokio::spawn(serve(shards.clone(), host.clone(), group)));
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
        }
    }
}

async fn serve(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>) {
    let (id, mut catalogs) = (group.id(), host.catalog_changes());
    let copy = Leader { shards: &shards, gate: Gate { host: &host, signals: &shards.signals, group } };
    let mut mover = Mover { copy: &copy, fetch: None, saw_all_at: Instant::now() };
    loop {
        catalogs.mark_unchanged();
        match mover.take_step().await {
            Ok(Next::Now) => {}
            Ok(Next::OnNews) => drop(catalogs.changed().await),
            outcome => {
                if let Err(failure) = outcome {
                    tracing::debug!(group = %id, ?failure, "a move goes on later");
                }
                timeout(PAUSE, catalogs.changed()).await.ok();
            }
        }
    }
}

impl Mover<'_> {
    fn shard(&self) -> OwnerId {
        self.copy.gate.group.id().owner
    }

    async fn take_step(&mut self) -> Result<Next, Failure> {
        let mut situation = self.situation().await?;
        if let Some(Situation { passage, part, word: Word::Over { .. }, .. }) = &situation
            && *part != Some(Part::Clearing)
        {
            // This report changes nothing, and is answered only once this node's catalog is current.
            self.report(passage, Phase::Clone, None).await?;
            let confirmed = self.situation().await?;
            if confirmed.as_ref().is_some_and(|confirmed| confirmed.passage != *passage) {
                return Ok(Next::Now);
            }
            situation = confirmed;
        }
        let Some(situation) = situation else {
            self.fetch = None;
            return Ok(Next::OnNews);
        };
        let Situation { catalog, passage, word, .. } = &situation;
        let fetch = self.fetch.take().filter(|fetch| fetch.passage == *passage).unwrap_or_else(|| {
            self.saw_all_at = Instant::now();
            Fetch::new(self.copy, passage.clone())
        });
        let mut outlook = Outlook {
            is_donor: passage.recipient != self.shard(),
            part: situation.part.clone(),
            word: *word,
            is_cloned: look(&self.copy.gate, passage).await?.0.is_cloned,
            roster: roster(catalog, passage.donor),
            donors: Vec::new(),
            recipients: Vec::new(),
        };
        if outlook.needs_a_look() {
            (outlook.donors, outlook.recipients) =
                tokio::join!(fetch.look_at(catalog, passage.donor), fetch.look_at(catalog, passage.recipient));
        }
        if outlook.sees_all() {
            self.saw_all_at = Instant::now();
        }
        let outcome = self.perform(&situation, &outlook, &fetch).await;
        self.fetch = Some(fetch);
        let failure = match outcome {
            _ if *word != Word::Open => return outcome,
            Err(Failure::Full(node)) => format!("the disk of node {node} is full"),
            _ if !outlook.sees_all() && self.saw_all_at.elapsed() >= ABSENCE_LIMIT => {
                "a replica is out of reach".into()
            }
            _ => return outcome,
        };
        self.report(passage, Phase::Fail, Some(failure)).await.map(|()| Next::AfterPause)
    }

    async fn situation(&self) -> Result<Option<Situation>, Failure> {
        let read = self.copy.gate.pass_for_any(|locked, _| {
            let replica = locked.machine::<Replica>();
            Ok((replica.transit.as_deref().cloned(), replica.holdings.clone()))
        });
        let ((last, holdings), catalog, shard) = (read.await?, self.copy.gate.host.catalog(), self.shard());
        let intent = intent_of(&catalog, shard);
        let map = |collection| Some(catalog.chunks(catalog.record_with_id(collection)?));
        let misfit = || {
            holdings.iter().find_map(|(&id, holding)| {
                let intent = intent.filter(|intent| intent.collection == id);
                Some((id, misfit(holding.ownership().ok()?, &map(id)?.ranges_of(shard), intent)?))
            })
        };
        let Some((passage, part)) = errand(last.as_ref(), shard, intent, misfit) else { return Ok(None) };
        let word = match intent.filter(|&intent: &&Migration| Passage::from(intent) == passage) {
            Some(intent) => Word::from(intent),
            None => Word::Over {
                is_ours: map(passage.collection)
                    .is_some_and(|map| map.containing(&passage.range.min).chunk.shard == shard),
            },
        };
        Ok(Some(Situation { catalog: catalog.clone(), last, passage, part, word }))
    }

    async fn perform(&self, situation: &Situation, outlook: &Outlook, fetch: &Fetch<'_>) -> Result<Next, Failure> {
        let (passage, step) = (&situation.passage, outlook.next_step());
        let donors = sources(passage.donor, &outlook.donors);
        let pull = |pace| try_join_all(donors.iter().map(move |&donor| fetch.pull(donor, pace)));
        match step {
            Step::Wait if outlook.is_donor => return Ok(Next::OnNews),
            Step::Wait => return Ok(Next::AfterPause),
            Step::Enter(Part::Clearing) => {
                self.set_aside(situation).await?;
                self.enter(situation, Some(Part::Clearing)).await?;
            }
            Step::Enter(part) => {
                self.copy.follow(passage.collection, 0).await?;
                self.enter(situation, Some(part)).await?;
            }
            Step::Clone => {
                let (mut catalogs, intent) =
                    (self.copy.gate.host.catalog_changes(), intent_of(&situation.catalog, self.shard()));
                // A recall need not wait for the copy.
                tokio::select! {
                    cloned = fetch.clone_from([donors, sources(passage.recipient, &outlook.recipients)].concat()) => cloned?,
                    _ = catalogs.wait_for(|catalog| intent_of(catalog, self.shard()) != intent) => {}
                }
            }
            Step::Pull => return pull(Pace::Ordinary).await.map(|_| Next::AfterPause),
            Step::Seal => {
                // So that little is left to pull while writes wait.
                pull(Pace::Ordinary).await?;
                try_join_all(donors.iter().map(|&donor| fetch.seal(donor, outlook.roster.clone()))).await?;
            }
            Step::TakeOver => {
                pull(Pace::Urgent).await?;
                self.enter(situation, Some(Part::Owning)).await?;
            }
            Step::Adopt => {
                let siblings = fetch.look_at(&situation.catalog, self.shard()).await;
                if siblings.contains(&None) {
                    return Ok(Next::AfterPause);
                }
                fetch.clone_from(sources(self.shard(), &siblings)).await?;
                self.enter(situation, Some(Part::Owning)).await?;
            }
            Step::Clear => self.clear(situation).await?,
            Step::End => self.enter(situation, None).await?,
            Step::Report(phase) => {
                let failure = (phase == Phase::Fail).then(|| "the operator recalled it".to_owned());
                let mut catalogs = self.copy.gate.host.catalog_changes();
                // The answer waits for every node, and this copy need not.
                tokio::select! {
                    reported = self.report(passage, phase, failure) => reported?,
                    _ = catalogs.wait_for(|catalog| !Arc::ptr_eq(catalog, &situation.catalog)) => {}
                }
                return Ok(Next::AfterPause);
            }
        }
        Ok(Next::Now)
    }

    async fn enter(&self, Situation { passage, last, .. }: &Situation, part: Option<Part>) -> Result<(), Failure> {
        commit(self.copy, |draft| record(draft, passage, last.as_ref(), part.clone()).map(Some)).await?;
        tracing::info!(group = %self.copy.gate.group.id(), migration = %passage.id, ?part, "a step of a migration");
        Ok(())
    }

    async fn clear(&self, situation @ Situation { passage, .. }: &Situation) -> Result<(), Failure> {
        let mut eviction = Eviction::new(passage.collection, &passage.range);
        let evict = |draft: &mut Draft<'_>| {
            // An index that is not in the holding yet would keep its entries.
            if draft.is_changing(passage.collection) {
                return Err(Failure::Blocked);
            }
            // The documents of a dropped collection go with it.
            let holding = draft.holding(passage.collection);
            let Some(ownership) = holding.as_ref().and_then(|it| it.ownership().ok()) else { return Ok(Some(())) };
            Ok(eviction.turn(draft, ownership)?.then_some(()))
        };
        commit(self.copy, evict).await?;
        self.enter(situation, None).await
    }

    /// A copy that still owns what the map gives to another shard has lost its seal, and may have taken writes since.
    async fn set_aside(&self, Situation { passage, catalog, .. }: &Situation) -> Result<(), Failure> {
        let copier = self.copy.gate.pass_for_any(|locked, epoch| {
            let Replica { holdings, store, .. } = locked.machine::<Replica>();
            let ownership = holdings.get(&passage.collection).and_then(|holding| holding.ownership().ok());
            let owner = ownership.filter(|ownership| ownership.ranges.contains(&passage.range.min));
            Ok(owner.map(|it| (epoch, Copier::new(store.view(), passage, Sieve::new(it, &passage.range)))))
        });
        let Some((epoch, copier)) = copier.await? else { return Ok(()) };
        let folder = self.copy.gate.host.dir().join("salvage");
        salvage(self.copy, catalog, &folder, &Passage { id: epoch, ..passage.clone() }, copier).await.map(drop)
    }

    async fn report(&self, passage: &Passage, phase: Phase, failure: Option<String>) -> Result<(), Failure> {
        let change = Change::Chunks(passage.collection, ChunkChange::Migrated { id: passage.id, phase, failure });
        let answer = self.copy.gate.host.change_catalog(vec![change], false, Instant::now() + PATIENCE).await;
        answer.map(drop).or(Err(Failure::Unavailable))
    }
}
