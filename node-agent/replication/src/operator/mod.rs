//! The agent's side of the control connection: it obeys the latest operator, and reports to it.

mod orders;
mod requests;

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, mem};

use ballast_control::messages::{
    Commits, Hello, INQUIRY, Readings, Refusal, Report, Survey, Testimony, ToAgent, ToOperator, Vitals, Welcome,
};
use ballast_control::tls::WriteHalf;
use ballast_control::transport::{self, Connection, FrameReader, HEARTBEAT_INTERVAL};
use ballast_control::{Generation, GroupId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::{info, warn};

use self::orders::Orders;
use self::requests::{Askers, Line};
use crate::node_files::Allegiance;
use crate::{Group, Host};

const POSITIONS_INTERVAL: Duration = Duration::from_secs(1);
const READINGS_INTERVAL: Duration = Duration::from_millis(500);

/// What the operator has yet to be told. It holds at most one entry of each kind for a group.
#[derive(Default)]
pub(crate) struct Reports {
    changed: Mutex<FxHashMap<GroupId, Option<Report>>>,
    moved: Mutex<Vec<Weak<Group>>>,
    stirred: Mutex<Vec<Weak<Group>>>,
    surveys: watch::Sender<Option<mpsc::Sender<Vec<Survey>>>>,
    news: Notify,
    vitals: watch::Sender<Vitals>,
    commits: watch::Sender<Arc<Vec<Commits>>>,
    line: Line,
}

impl Reports {
    pub(crate) fn changed(&self, group: GroupId, report: Option<Report>) {
        self.changed.lock().insert(group, report);
        self.news.notify_one();
    }

    pub(crate) fn positions_moved(&self, group: Weak<Group>) {
        self.moved.lock().push(group);
    }

    pub(crate) fn stirred(&self, group: Weak<Group>) {
        self.stirred.lock().push(group);
    }
}

impl Host {
    /// Where shards send their surveys. It changes with each connection to an operator, which must then hear all.
    pub fn survey_line(&self) -> watch::Receiver<Option<mpsc::Sender<Vec<Survey>>>> {
        self.services.reports.surveys.subscribe()
    }

    pub fn vitals(&self) -> watch::Receiver<Vitals> {
        self.services.reports.vitals.subscribe()
    }

    /// The operator hears of it if anything changes.
    pub fn change_vitals(&self, change: impl FnOnce(&mut Vitals)) {
        self.services.reports.vitals.send_if_modified(|vitals| {
            let old = vitals.clone();
            change(vitals);
            *vitals != old
        });
    }

    /// Tells the operator of all consumer groups that this node coordinates.
    pub fn report_commits(&self, commits: Vec<Commits>) {
        let commits = Arc::new(commits);
        self.services.reports.commits.send_if_modified(|old| mem::replace(old, commits.clone()) != commits);
    }
}

/// Takes operators' connections one at a time. An accepted one ends the one before.
pub(crate) async fn admit(host: Arc<Host>, mut arrivals: mpsc::Receiver<(Hello, Generation, Connection)>) {
    let (mut session, mut inquiry) = (JoinSet::new(), JoinSet::new());
    while let Some((hello, generation, mut connection)) = arrivals.recv().await {
        if generation == INQUIRY {
            if host.is_meant(&hello) {
                inquiry.shutdown().await;
                let testimony = testify(&host);
                inquiry.spawn(async move { testimony.send(&mut connection).await });
            }
            continue;
        }
        let offered = Allegiance { node: host.node(), cluster: hello.cluster, generation };
        let sworn = *host.allegiance.borrow();
        let refusal = match sworn {
            _ if !host.is_meant(&hello) => Some(Refusal::OtherNode),
            Some(sworn) if sworn.cluster != offered.cluster => Some(Refusal::OtherCatalog(sworn.cluster)),
            Some(sworn) if sworn.generation > generation => Some(Refusal::Superseded(sworn.generation)),
            _ => None,
        };
        if let Some(refusal) = refusal {
            transport::send(&mut connection.writer, &ToOperator::Refused(refusal)).await.ok();
            continue;
        }
        session.shutdown().await;
        if sworn != Some(offered) {
            let files = host.files.clone();
            let stored = spawn_blocking(move || files.store_allegiance(offered)).await;
            if let Err(error) = stored.map_err(io::Error::other).flatten() {
                // Safety rests on the replicas' promises, and a full disk must not keep the operator out.
                warn!("cannot store the operator's generation: {error}");
            }
            host.allegiance.send_replace(Some(offered));
        }
        info!(%generation, "obeying an operator");
        session.spawn(converse(host.clone(), connection));
    }
}

fn testify(host: &Host) -> Testimony {
    let (sworn, catalog, groups) = (*host.allegiance.borrow(), host.catalog(), host.groups());
    let promised = groups.iter().filter_map(|group| Some(group.report()?.promised.generation));
    Testimony {
        cluster: sworn.map(|sworn| sworn.cluster).or(catalog.cluster()),
        generation: promised.chain(sworn.map(|sworn| sworn.generation)).max().unwrap_or_default(),
        pages: catalog.pages.clone().into_iter().collect(),
    }
}

async fn converse(host: Arc<Host>, connection: Connection) {
    let (askers, orders) = (Askers::default(), Orders::default());
    let outcome = tokio::try_join!(
        obey(&host, &askers, &orders, connection.reader),
        orders.release(&host),
        report(&host, &askers, connection.writer)
    );
    if let Err(error) = outcome {
        info!("lost the operator: {error}");
    }
}

async fn obey(host: &Arc<Host>, askers: &Askers, orders: &Orders, mut reader: FrameReader) -> io::Result<()> {
    let mut early = Vec::new();
    loop {
        match reader.next_or_silence().await? {
            ToAgent::Heartbeat => {}
            ToAgent::EarlyPages(pages) => early.extend(pages),
            ToAgent::Pages(pages) => host.adopt(early.drain(..).chain(pages).collect()).await,
            ToAgent::Answer(answer) => askers.tell(answer),
            ToAgent::Dismissal(dismissal) => drop(host.services.departure.dismissal.send_replace(Some(dismissal))),
            ToAgent::Orders(given) => orders.give(host, given),
        }
    }
}

async fn report(host: &Host, askers: &Askers, mut socket: WriteHalf) -> io::Result<()> {
    let reports = &host.services.reports;
    let (mut catalog, mut peers) = (host.catalog_changes(), host.services.peers.reached.subscribe());
    // Cleared first, so that whatever changes while the welcome is gathered is sent after it.
    reports.changed.lock().clear();
    // Its own statement: groups read this channel under their locks, so none may be locked while it is borrowed.
    let reached = peers.borrow_and_update().clone();
    let held = host.catalog();
    let welcome = Welcome {
        edits: held.pages.iter().map(|(&id, page)| (id, page.edits)).collect(),
        pages: held.pages.iter().map(|(&id, page)| (id, (page.stamp, page.version))).collect(),
        peers: reached,
        reports: host.groups().iter().filter_map(|group| Some((group.id(), group.report()?))).collect(),
    };
    transport::send(&mut socket, &ToOperator::Welcome(welcome)).await?;
    catalog.mark_changed();
    let (mut vitals, mut commits) = (host.vitals(), reports.commits.subscribe());
    vitals.mark_changed();
    commits.mark_changed();
    let mut questions = reports.line.open();
    let (survey_line, mut surveys) = mpsc::channel(1);
    reports.surveys.send_replace(Some(survey_line));
    host.groups().iter().for_each(|group| group.forget_sent_reading());
    let mut read_at = Instant::now();

    let periods = [HEARTBEAT_INTERVAL, POSITIONS_INTERVAL, READINGS_INTERVAL];
    let [mut heartbeats, mut positions, mut readings] = periods.map(|period| {
        let mut timer = interval(period);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        timer
    });
    loop {
        let message = tokio::select! {
            // Peers first: the operator weighs each report against who reaches whom.
            biased;
            Ok(()) = peers.changed() => ToOperator::Peers(peers.borrow_and_update().clone()),
            Ok(()) = catalog.changed() => {
                ToOperator::Applied(catalog.borrow_and_update().pages.iter().map(|(&id, page)| (id, page.version)).collect())
            }
            () = reports.news.notified() => ToOperator::Reports(mem::take(&mut *reports.changed.lock()).into_iter().collect()),
            Ok(()) = vitals.changed() => ToOperator::Vitals(vitals.borrow_and_update().clone()),
            _ = heartbeats.tick() => ToOperator::Heartbeat,
            _ = positions.tick() => {
                let moved = mem::take(&mut *reports.moved.lock());
                if moved.is_empty() {
                    continue;
                }
                let groups = moved.iter().filter_map(Weak::upgrade);
                ToOperator::Positions(groups.filter_map(|group| Some((group.id(), group.take_positions()?))).collect())
            }
            Some(question) = questions.recv() => ToOperator::Request(askers.add(question)),
            _ = readings.tick() => {
                let elapsed = mem::replace(&mut read_at, Instant::now()).elapsed();
                let stirred = mem::take(&mut *reports.stirred.lock());
                let groups = stirred.iter().filter_map(Weak::upgrade);
                let groups: Vec<_> = groups.filter_map(|group| Some((group.id(), group.take_reading(elapsed)?))).collect();
                if groups.is_empty() {
                    continue;
                }
                ToOperator::Readings(Readings { groups, surveys: Vec::new() })
            }
            Ok(()) = commits.changed() => ToOperator::Commits(commits.borrow_and_update().clone()),
            Some(surveys) = surveys.recv() => ToOperator::Readings(Readings { groups: Vec::new(), surveys }),
        };
        transport::send(&mut socket, &message).await?;
    }
}
