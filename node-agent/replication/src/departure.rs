//! What a node waits for between being told to stop and stopping.

use std::time::Duration;

use ballast_control::messages::{Dismissal, Standing};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::{Group, Host, Refusal};

/// How long leaders wait for an operator, which may be restarting or giving way to its standby.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Departure {
    pub(crate) dismissal: watch::Sender<Option<Dismissal>>,
    /// Each receiver is an [`Unfinished`].
    unfinished: watch::Sender<()>,
}

/// Work that a stopping node waits for, until this is dropped.
pub struct Unfinished {
    _receiver: watch::Receiver<()>,
}

/// A write that a change of leader would cut in two. Hand-overs wait for it, until this is dropped.
pub struct LongWrite<'a> {
    group: &'a Group,
    _unfinished: Unfinished,
}

impl Departure {
    fn unfinished(&self) -> Unfinished {
        Unfinished { _receiver: self.unfinished.subscribe() }
    }
}

impl Host {
    /// Asks the operator to take this node's leaders away. Returns once it has, as far as it can, or is not there.
    pub async fn hand_over_leaders(&self) {
        self.change_vitals(|vitals| vitals.is_stopping = true);
        let (mut dismissal, mut deadline) = (self.dismissal(), Instant::now() + OPERATOR_PATIENCE);
        while timeout(LOOK_INTERVAL, dismissal.wait_for(Option::is_some)).await.is_err() {
            if self.has_operator() {
                deadline = Instant::now() + OPERATOR_PATIENCE;
            } else if Instant::now() >= deadline || !self.groups().iter().any(|group| group.has_heir()) {
                let others_stay = !self.services.peers.reached.borrow().is_empty();
                self.services.departure.dismissal.send_replace(Some(Dismissal { others_stay }));
            }
        }
    }

    /// `Some` once this node is stopping and no more of its leaders will leave.
    pub fn dismissal(&self) -> watch::Receiver<Option<Dismissal>> {
        self.services.departure.dismissal.subscribe()
    }

    pub fn delay_stop(&self) -> Unfinished {
        self.services.departure.unfinished()
    }

    /// Resolves once no [`Unfinished`] is left.
    pub async fn finished(&self) {
        self.services.departure.unfinished.closed().await;
    }

    /// The line for surveys lives as long as the connection.
    fn has_operator(&self) -> bool {
        self.survey_line().borrow().as_ref().is_some_and(|line| !line.is_closed())
    }
}

impl Group {
    /// Refused once the leader is on its way out, so that the caller tries the next one.
    pub fn begin_long_write(&self) -> Result<LongWrite<'_>, Refusal> {
        let unfinished = self.services.departure.unfinished();
        if self.services.departure.dismissal.borrow().is_some() {
            return Err(Refusal::NotLeader);
        }
        self.drive(|replica, _| replica.begin_long_write())?;
        Ok(LongWrite { group: self, _unfinished: unfinished })
    }

    fn has_heir(&self) -> bool {
        let standing = self.report().map(|report| report.standing);
        matches!(standing, Some(Standing::Leading(leadership)) if leadership.caught_up.len() > 1)
    }
}

impl Drop for LongWrite<'_> {
    fn drop(&mut self) {
        self.group.drive(|replica, io| replica.end_long_write(io));
    }
}
