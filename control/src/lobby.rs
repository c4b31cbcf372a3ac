//! Where connections wait until they are through TLS and login. It has its own places, so strangers take nothing from
//! users. When it is full the oldest leaves: a login takes milliseconds, so idle sockets cannot keep one out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Lobby {
    places: usize,
    guests: Mutex<Guests>,
}

#[derive(Default)]
struct Guests {
    arrivals: u64,
    present: BTreeMap<u64, oneshot::Sender<()>>,
}

pub struct Place {
    lobby: Arc<Lobby>,
    number: u64,
    eviction: oneshot::Receiver<()>,
}

impl Lobby {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places, guests: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>) -> Place {
        let (mut guests, (held, eviction)) = (self.guests.lock(), oneshot::channel());
        if guests.present.len() >= self.places {
            guests.present.pop_first();
        }
        guests.arrivals += 1;
        let number = guests.arrivals;
        guests.present.insert(number, held);
        Place { lobby: self.clone(), number, eviction }
    }
}

impl Place {
    pub async fn lost(&mut self) {
        (&mut self.eviction).await.ok();
    }

    /// `None` if the place is lost before the work ends.
    pub async fn during<T>(mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.lost() => None,
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lobby.guests.lock().present.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_full_lobby_evicts_and_it_takes_the_oldest() {
        let lobby = Lobby::new(2);
        let mut oldest = lobby.enter();
        drop(lobby.enter());
        let mut second = lobby.enter();
        assert_eq!(oldest.lost().now_or_never(), None);
        let mut third = lobby.enter();
        assert_eq!([&mut oldest, &mut second, &mut third].map(|it| it.lost().now_or_never()), [Some(()), None, None]);
    }
}
