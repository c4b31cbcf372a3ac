//! Passes clients' changes to the operator, and its answers back.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ballast_control::messages::{Answer, Change, Parcel, Request, Undecided};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::Host;

const QUEUED_REQUESTS: usize = 16;
const RETRY_DELAY: Duration = Duration::from_millis(250);

type Question = (Parcel, oneshot::Sender<Parcel>);

/// The way to the latest operator. It is closed while there is none.
#[derive(Default)]
pub(super) struct Line {
    questions: Mutex<Option<mpsc::Sender<Question>>>,
    numbers: AtomicU64,
}

impl Line {
    pub(super) fn open(&self) -> mpsc::Receiver<Question> {
        let (sender, questions) = mpsc::channel(QUEUED_REQUESTS);
        *self.questions.lock() = Some(sender);
        questions
    }
}

/// Who waits for an answer on one connection. Dropping it tells them that none will come.
#[derive(Default)]
pub(super) struct Askers(Mutex<FxHashMap<u64, oneshot::Sender<Parcel>>>);

impl Askers {
    pub(super) fn add(&self, (request, asker): Question) -> Parcel {
        let mut askers = self.0.lock();
        askers.retain(|_, asker| !asker.is_closed());
        askers.insert(request.number, asker);
        request
    }

    pub(super) fn tell(&self, answer: Parcel) {
        if let Some(asker) = self.0.lock().remove(&answer.number) {
            asker.send(answer).ok();
        }
    }
}

impl Host {
    pub fn reaches_operator(&self) -> bool {
        self.services.reports.line.questions.lock().as_ref().is_some_and(|questions| !questions.is_closed())
    }

    /// Asks once, and fails at once without an operator. A request that was sent stands even if this is dropped.
    pub async fn ask_operator(&self, request: &Request) -> Answer {
        let line = &self.services.reports.line;
        let unreached = || Undecided::Unavailable("this node does not reach the operator".to_owned());
        let questions = line.questions.lock().clone().ok_or_else(unreached)?;
        let (asker, answer) = oneshot::channel();
        let parcel = Parcel::new(line.numbers.fetch_add(1, Ordering::Relaxed), request);
        let ask = async {
            questions.send((parcel, asker)).await.map_err(|_| unreached())?;
            answer.await.ok().and_then(|answer| answer.open::<Answer>().ok()).ok_or(Undecided::Unconfirmed)?
        };
        timeout(request.patience, ask).await.unwrap_or(Err(Undecided::Unconfirmed))
    }

    /// Asks again for as long as nothing was changed, so that a client does not notice a change of operator.
    pub async fn change_catalog(&self, changes: Vec<Change>, is_trial: bool, deadline: Instant) -> Answer {
        let mut request = Request { changes, is_trial, patience: Duration::ZERO };
        loop {
            request.patience = deadline - Instant::now();
            match self.ask_operator(&request).await {
                Err(Undecided::Unavailable(_)) if Instant::now() + 2 * RETRY_DELAY < deadline => {
                    sleep(RETRY_DELAY).await;
                }
                answer => return answer,
            }
        }
    }
}
