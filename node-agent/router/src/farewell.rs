//! Lets drivers go elsewhere before a node is removed or stops.
//!
//! A `mongos` that shuts down refuses `hello`, which also cuts a driver off from its open cursors. This one first only
//! answers slowly. Drivers choose among the routers with the shortest round trips, so they send it nothing new.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ballast_control::Moment;
use ballast_query::{Code, Error, Result};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use crate::Router;

/// Drivers weigh a new round trip by a fifth, and pass over routers that are 15 ms slower than the fastest.
const HELLO_DELAY: Duration = Duration::from_millis(500);
const QUIET_SPELL: Duration = Duration::from_secs(1);
/// Drivers measure a router every 10 s. One that knows no other never leaves by itself.
const STEERING_LIMIT: Duration = Duration::from_secs(13);
/// How long a driver may take to act on a refused `hello`.
const NOTICE_TIME: Duration = Duration::from_millis(100);
/// For the commands that still run after that.
const COMMAND_LIMIT: Duration = Duration::from_secs(10);
/// The same when all nodes stop, so that commands may be waiting for leaders that will not come.
const LAST_COMMAND_LIMIT: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// Counts the commands other than `hello`.
#[derive(Default)]
pub(crate) struct Activity {
    running: AtomicU64,
    /// A [`Moment`].
    last_ended: AtomicU64,
    refuses_hello: SetOnce<()>,
}

/// A command runs until this is dropped.
pub(crate) struct Running<'a>(&'a Activity);

impl Activity {
    pub(crate) fn begin(&self) -> Running<'_> {
        self.running.fetch_add(1, Relaxed);
        Running(self)
    }

    fn is_quiet_for(&self, spell: Duration) -> bool {
        self.running.load(Relaxed) == 0 && Moment::now().since(Moment(self.last_ended.load(Relaxed))) >= spell
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.last_ended.store(Moment::now().0, Relaxed);
        self.0.running.fetch_sub(1, Relaxed);
    }
}

impl Router {
    pub(crate) async fn dawdle_if_leaving(&self) -> Result<()> {
        if self.is_departing() { self.hold_hello(HELLO_DELAY).await } else { Ok(()) }
    }

    pub(crate) fn is_departing(&self) -> bool {
        self.host.catalog().leaving_since(self.host.node()).is_some() || self.host.vitals().borrow().is_stopping
    }

    /// Waits, but fails as soon as the node is about to exit.
    pub(crate) async fn hold_hello(&self, duration: Duration) -> Result<()> {
        match timeout(duration, self.activity.refuses_hello.wait()).await {
            Ok(()) => Err(Error::new(Code::SHUTDOWN_IN_PROGRESS, "this node is stopping")),
            Err(_) => Ok(()),
        }
    }

    /// Never returns.
    pub(crate) async fn see_clients_off(&self) {
        tokio::join!(self.report_desertion(), self.delay_stop());
    }

    /// Tells the operator when a leaving node is deserted.
    async fn report_desertion(&self) {
        let mut catalogs = self.host.catalog_changes();
        loop {
            if catalogs.borrow().leaving_since(self.host.node()).is_none() {
                self.host.change_vitals(|vitals| vitals.is_deserted = false);
                catalogs.wait_for(|catalog| catalog.leaving_since(self.host.node()).is_some()).await.ok();
            }
            sleep(QUIET_SPELL).await;
            let is_deserted = self.is_deserted();
            self.host.change_vitals(|vitals| vitals.is_deserted = is_deserted);
        }
    }

    /// Keeps a stopping node up while drivers use it and have somewhere else to go.
    async fn delay_stop(&self) {
        let (_unfinished, mut dismissal) = (self.host.delay_stop(), self.host.dismissal());
        dismissal.wait_for(Option::is_some).await.ok();
        let others_stay = || dismissal.borrow().is_some_and(|dismissal| dismissal.others_stay);
        wait_until(STEERING_LIMIT, || self.is_deserted() || !others_stay()).await;
        self.activity.refuses_hello.set(()).ok();
        sleep(NOTICE_TIME).await;
        let limit = if others_stay() { COMMAND_LIMIT } else { LAST_COMMAND_LIMIT };
        wait_until(limit, || self.activity.is_quiet_for(Duration::ZERO)).await;
    }

    fn is_deserted(&self) -> bool {
        self.activity.is_quiet_for(QUIET_SPELL) && self.cursors.is_empty()
    }
}

async fn wait_until(limit: Duration, condition: impl Fn() -> bool) {
    let deadline = Moment::now() + limit;
    while !condition() && Moment::now() < deadline {
        sleep(LOOK_INTERVAL).await;
    }
}
