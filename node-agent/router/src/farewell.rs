//! Lets drivers go elsewhere before a node is removed.
//!
//! A `mongos` that shuts down refuses `hello`, which also cuts a driver off from its open cursors. This one only answers
//! slowly. Drivers choose among the routers with the shortest round trips, so they send it nothing new.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use crate::Router;

/// Drivers weigh a new round trip by a fifth, and pass over routers that are 15 ms slower than the fastest.
const HELLO_DELAY: Duration = Duration::from_millis(500);
const QUIET_SPELL: Duration = Duration::from_secs(1);

/// Counts the commands other than `hello`.
#[derive(Default)]
pub(crate) struct Activity {
    begun: AtomicU64,
    ended: AtomicU64,
}

/// A command runs until this is dropped.
pub(crate) struct Running<'a>(&'a Activity);

impl Activity {
    pub(crate) fn begin(&self) -> Running<'_> {
        self.begun.fetch_add(1, Relaxed);
        Running(self)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

impl Router {
    pub(crate) async fn dawdle_if_leaving(&self) {
        if self.host.catalog().leaving_since(self.host.node()).is_some() {
            sleep(HELLO_DELAY).await;
        }
    }

    /// Tells the operator when a leaving node has no cursor and has run no command for a while. Never returns.
    pub(crate) async fn see_clients_off(&self) {
        let mut catalogs = self.host.catalog_changes();
        loop {
            if catalogs.borrow().leaving_since(self.host.node()).is_none() {
                self.host.change_vitals(|vitals| vitals.is_deserted = false);
                catalogs.wait_for(|catalog| catalog.leaving_since(self.host.node()).is_some()).await.ok();
            }
            let ended_before = self.activity.ended.load(Relaxed);
            sleep(QUIET_SPELL).await;
            let is_deserted = self.activity.begun.load(Relaxed) == ended_before && self.cursors.is_empty();
            self.host.change_vitals(|vitals| vitals.is_deserted = is_deserted);
        }
    }
}
