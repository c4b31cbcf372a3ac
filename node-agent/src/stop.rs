//! When the agent stops. SIGTERM lets its leaders and clients leave first; any other request stops it at once.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use ballast_replication::Host;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

/// Together they leave time to sync the disk within a Pod's grace period of 60 s.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(20);
const FINISH_LIMIT: Duration = Duration::from_secs(25);
/// Lets the last replies go out, and tells busy Kafka clients of the new leaders before their connections close.
const LINGER: Duration = Duration::from_millis(150);

pub(crate) struct Requests {
    terminate: Signal,
    interrupt: Signal,
    closed_stdin: Option<oneshot::Receiver<()>>,
}

impl Requests {
    pub(crate) fn listen(with_stdin: bool) -> io::Result<Self> {
        let closed_stdin = with_stdin.then(|| {
            let (open, closed) = oneshot::channel();
            thread::spawn(move || {
                io::stdin().lock().bytes().map_while(Result::ok).for_each(drop);
                drop(open);
            });
            closed
        });
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, closed_stdin })
    }

    /// Resolves when the agent should exit.
    pub(crate) async fn obey(self, host: &Host) {
        let Self { mut terminate, mut interrupt, closed_stdin } = self;
        let terminated = async {
            terminate.recv().await;
            tokio::select! {
                () = depart(host) => {}
                _ = terminate.recv() => info!("told to stop a second time"),
            }
        };
        tokio::select! {
            () = terminated => {}
            _ = interrupt.recv() => {}
            Some(_) = async { Some(closed_stdin?.await) } => {}
        }
    }
}

async fn depart(host: &Host) {
    info!("stopping: handing leaders over");
    if timeout(HAND_OVER_LIMIT, host.hand_over_leaders()).await.is_err() {
        return warn!("stopping anyway: leaders did not leave within {HAND_OVER_LIMIT:?}");
    }
    info!("stopping: waiting for clients");
    if timeout(FINISH_LIMIT, host.finished()).await.is_err() {
        return warn!("stopping anyway: requests still run after {FINISH_LIMIT:?}");
    }
    sleep(LINGER).await;
}
