//! The memory that requests and replies in flight may hold, for the node and for each connection.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::error::Hangup;

const MAX_ACCOUNT_BYTES: usize = 16 << 20;
/// While others wait for memory, a connection that holds some must move this much in each [`PACE_PERIOD`].
const PACE_BYTES: usize = 128 << 10;
const PACE_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    waiters: AtomicUsize,
    freed: Notify,
    /// Lets one frame go past the limit. Otherwise half-read frames could fill it and wait for each other.
    overdraft: Arc<Semaphore>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        let overdraft = Arc::new(Semaphore::new(1));
        Arc::new(Self { limit, used: 0.into(), waiters: 0.into(), freed: Notify::new(), overdraft })
    }

    pub(crate) fn open_account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), held: 0.into() })
    }
}

/// One connection's part of the budget.
pub(crate) struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
}

impl Account {
    pub(super) fn charge(self: &Arc<Self>) -> Charge {
        Charge { account: self.clone(), bytes: 0, overdraft: None }
    }

    /// Whether the connection may take on more than the one request that it always may.
    pub(crate) fn has_room(&self) -> bool {
        let limit = self.budget.limit;
        self.held.load(SeqCst) < MAX_ACCOUNT_BYTES.min(limit / 4) && self.budget.used.load(SeqCst) < limit
    }
}

/// Bytes that count against the budget until this is dropped.
pub(super) struct Charge {
    account: Arc<Account>,
    bytes: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Charge {
    /// Counts memory that is allocated already.
    pub(super) fn cover(&mut self, bytes: usize) {
        let more = bytes.saturating_sub(self.bytes);
        self.account.budget.used.fetch_add(more, SeqCst);
        self.account.held.fetch_add(more, SeqCst);
        self.bytes += more;
    }

    /// Waits until `bytes` in all may be allocated.
    pub(super) async fn grow_to(&mut self, bytes: usize) {
        let (budget, more) = (&self.account.budget, bytes.saturating_sub(self.bytes));
        let fits = || budget.used.load(SeqCst) + more <= budget.limit;
        if self.overdraft.is_none() && !fits() {
            let _waiter = Waiter::new(budget);
            let mut overdraft = pin!(budget.overdraft.clone().acquire_owned());
            self.overdraft = loop {
                let freed = budget.freed.notified();
                if fits() {
                    break None;
                }
                tokio::select! {
                    permit = &mut overdraft => break permit.ok(),
                    () = freed => {}
                }
            };
        }
        self.cover(bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let budget = &self.account.budget;
        self.account.held.fetch_sub(self.bytes, SeqCst);
        budget.used.fetch_sub(self.bytes, SeqCst);
        if budget.waiters.load(SeqCst) > 0 {
            budget.freed.notify_waiters();
        }
    }
}

struct Waiter<'a>(&'a Budget);

impl<'a> Waiter<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.waiters.fetch_add(1, SeqCst);
        Self(budget)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, SeqCst);
    }
}

/// Watches one transfer, so that a slow client cannot sit on memory that others need.
pub(super) struct Pace<'a> {
    account: &'a Account,
    period_end: Instant,
    moved: usize,
}

impl<'a> Pace<'a> {
    pub(super) fn new(account: &'a Account) -> Self {
        Self { account, period_end: Instant::now() + PACE_PERIOD, moved: 0 }
    }

    /// Runs one read or write, which must move at least a byte.
    pub(super) async fn step(&mut self, io: impl Future<Output = io::Result<usize>>) -> Result<usize, Hangup> {
        let mut io = pin!(io);
        loop {
            if let Ok(moved) = timeout_at(self.period_end, &mut io).await {
                let moved = moved?;
                self.moved += moved;
                return if moved == 0 { Err(Hangup::Closed) } else { Ok(moved) };
            }
            let is_in_the_way =
                self.account.budget.waiters.load(SeqCst) > 0 && self.account.held.load(SeqCst) > super::IDLE_BYTES;
            if is_in_the_way && self.moved < PACE_BYTES {
                return Err(Hangup::TooSlow);
            }
            *self = Self::new(self.account);
        }
    }
}
