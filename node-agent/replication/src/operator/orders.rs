//! Gives the operator's orders to the replicas, some of them only once the catalog is on disk.

use std::io;
use std::mem;

use ballast_control::GroupId;
use ballast_control::messages::{Command, Order};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Host;

/// The latest order of each group that waits for the disk. The operator repeats any other that still matters.
#[derive(Default)]
pub(super) struct Orders(Mutex<FxHashMap<GroupId, Order>>);

impl Orders {
    pub(super) fn give(&self, host: &Host, orders: impl IntoIterator<Item = Order>) {
        let (served, written) = (host.catalog(), host.files.written().borrow().clone());
        for order in orders {
            if order.awaits_disk(&served, &written) {
                self.0.lock().insert(order.group, order);
            } else if let Some(group) = host.group(order.group) {
                // The operator repeats the order.
                if matches!(order.command, Command::Erase { .. })
                    && group.is_replaced(&served)
                    && group.lock().any_machine_and_log().0.may_have_unshared_writes()
                {
                    continue;
                }
                group.drive(|replica, io| {
                    if replica.member().replica == order.replica {
                        replica.obey(order.command, io);
                    }
                });
            }
        }
    }

    /// Must run on the same task as [`Self::give`], so that no write ends unnoticed between its check and its insert.
    pub(super) async fn release(&self, host: &Host) -> io::Result<()> {
        let mut written = host.files.written();
        written.mark_changed();
        while written.changed().await.is_ok() {
            let waiting = mem::take(&mut *self.0.lock());
            self.give(host, waiting.into_values());
        }
        Ok(())
    }
}
