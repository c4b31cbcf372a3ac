//! The connections that an agent has room for. Those that have not logged in only hold seats that nobody else wants.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ballast_control::access::Principal;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use crate::{Router, metrics};

pub(crate) struct Seats {
    pub(crate) capacity: usize,
    taken: Mutex<FxHashMap<i64, Occupant>>,
}

struct Occupant {
    address: SocketAddr,
    principal: Principal,
    /// It has sent a whole message.
    has_spoken: bool,
    /// Dropping it closes the connection.
    _stays: oneshot::Sender<()>,
}

/// Given back when dropped.
pub(crate) struct Seat {
    seats: Arc<Seats>,
    pub(crate) connection: i64,
}

impl Seats {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, taken: Mutex::default() })
    }

    /// Also gives what ends when the seat is taken away. `None` if users have them all.
    pub(crate) fn take(
        self: &Arc<Self>,
        connection: i64,
        address: SocketAddr,
        principal: Principal,
    ) -> Option<(Seat, oneshot::Receiver<()>)> {
        let mut taken = self.taken.lock();
        // Under TLS, a stranger can fill buffers of several times a usual connection's size.
        let most_strangers = self.capacity.div_ceil(2);
        let is_crowded = taken.len() >= most_strangers && strangers(&taken).count() >= most_strangers;
        if is_crowded || taken.len() >= self.capacity {
            let stranger = least_wanted(&taken)?;
            taken.remove(&stranger);
        }
        let (stays, dismissed) = oneshot::channel();
        taken.insert(connection, Occupant { address, principal, has_spoken: false, _stays: stays });
        metrics::TOTALS.connections.inc();
        Some((Seat { seats: self.clone(), connection }, dismissed))
    }

    pub(crate) fn count(&self) -> usize {
        self.taken.lock().len()
    }

    pub(crate) fn address(&self, connection: i64) -> Option<SocketAddr> {
        self.taken.lock().get(&connection).map(|occupant| occupant.address)
    }
}

fn strangers(taken: &FxHashMap<i64, Occupant>) -> impl Iterator<Item = (&i64, &Occupant)> {
    taken.iter().filter(|(_, occupant)| occupant.principal == Principal::Stranger)
}

/// A flood from one address displaces itself, and not the monitors and logins of others.
fn least_wanted(taken: &FxHashMap<i64, Occupant>) -> Option<i64> {
    let mut crowds = FxHashMap::<IpAddr, usize>::default();
    strangers(taken).for_each(|(_, occupant)| *crowds.entry(occupant.address.ip()).or_default() += 1);
    let last = strangers(taken).max_by_key(|(id, it)| (crowds[&it.address.ip()], !it.has_spoken, Reverse(**id)));
    last.map(|(id, _)| *id)
}

impl Seat {
    /// After a message that may have changed who is on the connection.
    pub(crate) fn note(&self, principal: &Principal) {
        if let Some(occupant) = self.seats.taken.lock().get_mut(&self.connection) {
            (occupant.principal, occupant.has_spoken) = (principal.clone(), true);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.taken.lock().remove(&self.connection);
        metrics::TOTALS.connections.dec();
    }
}

impl Router {
    /// Closes the connections of users who are gone or have a new password, and so stops their commands.
    pub(crate) async fn dismiss_former_users(&self) {
        let mut catalogs = self.host.catalog_changes();
        while catalogs.changed().await.is_ok() {
            let catalog = catalogs.borrow_and_update().clone();
            let is_former = |it: &Principal| it.name().is_some() && it.rights(&catalog).is_none();
            self.seats.taken.lock().retain(|_, occupant| !is_former(&occupant.principal));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    fn take(seats: &Arc<Seats>, id: i64, host: u8) -> Option<(Seat, oneshot::Receiver<()>)> {
        seats.take(id, ([127, 0, 0, host], 1).into(), Principal::Stranger)
    }

    #[test]
    fn a_crowd_of_strangers_displaces_only_itself() {
        let seats = Seats::new(10);
        let mut first = [(0, 2), (1, 1), (2, 2), (3, 2)].map(|(id, host)| take(&seats, id, host).unwrap());
        first[0].0.note(&Principal::Anyone);
        first[2].0.note(&Principal::Stranger);
        let _flood: Vec<_> = (4..50).map(|id| take(&seats, id, 2).unwrap()).collect();
        let stays = first.each_mut().map(|(_, end)| end.try_recv() == Err(TryRecvError::Empty));
        assert_eq!((stays, seats.count()), ([true, true, true, false], 6));
    }

    #[test]
    fn the_last_seat_goes_to_a_newcomer_unless_a_user_has_it() {
        let seats = Seats::new(3);
        let admit = |id| take(&seats, id, 1).inspect(|(seat, _)| seat.note(&Principal::Anyone));
        let (users, _stranger) = ([admit(0), admit(1)], take(&seats, 2, 1));
        let third = admit(3);
        assert!(third.is_some() && admit(4).is_none());
        drop(users);
        assert!(admit(5).is_some());
    }
}
