//! The conductor's calls to the page store and to agents.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Page, PageId};
use ballast_control::envelope::OpenError;
use ballast_control::messages::{Hello, Testimony, ToAgent, ToOperator};
use ballast_control::transport::{self, Connection, HEARTBEAT_INTERVAL, Keyring};
use ballast_plan::Slot;
use ballast_plan::coordinator::{StoreReply, StoreRequest};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::{AgentEvent, Event, PageStore, Token};

const REDIAL_DELAY: Duration = Duration::from_millis(50);
const REFUSED_DELAY: Duration = Duration::from_secs(1);

/// A damaged page asks for a recovery. One in another format may be newer than any copy, so it stays an error.
fn decode(id: PageId, bytes: &[u8]) -> anyhow::Result<Page> {
    match Page::decode(bytes) {
        Err(OpenError::Damaged) => {
            warn!("catalog page {id} is damaged");
            Ok(Page { needs_recovery: true, ..Page::default() })
        }
        page => page.map_err(|cause| anyhow::anyhow!("cannot read catalog page {id}: {cause}")),
    }
}

pub(super) async fn list_volumes(store: &impl PageStore) -> Vec<Slot> {
    loop {
        match store.volumes().await {
            Ok(volumes) => return volumes,
            Err(error) => warn!("cannot list the nodes' volumes: {error:#}"),
        }
        sleep(REFUSED_DELAY).await;
    }
}

pub(super) async fn inquire(address: Arc<str>, hello: Hello, keyring: Keyring, events: mpsc::Sender<Event>) {
    let (node, ask) =
        (hello.to, async || Testimony::receive(&mut Connection::dial(&address, &hello, &keyring).await?).await);
    loop {
        match ask().await {
            Ok(testimony) => {
                return drop(events.send(Event::Agent(node, address.clone(), AgentEvent::Testified(testimony))).await);
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                warn!(%node, "cannot trust an agent: {error}");
                sleep(REFUSED_DELAY).await;
            }
            Err(error) => debug!(%node, "cannot ask an agent for its catalog: {error}"),
        }
        sleep(REDIAL_DELAY).await;
    }
}

pub(super) async fn ask(store: &impl PageStore, request: StoreRequest) -> StoreReply {
    let (failure, reply) = match request {
        StoreRequest::List => {
            let decode_all = |pages: Vec<(PageId, Token, Vec<u8>)>| {
                pages.into_iter().map(|(id, token, bytes)| Ok((id, token, decode(id, &bytes)?))).collect()
            };
            (StoreReply::ListFailed, store.list().await.and_then(decode_all).map(StoreReply::Listed))
        }
        StoreRequest::Read(id) => {
            let decode_one = |(token, bytes): (Token, Vec<u8>)| Ok((token, Box::new(decode(id, &bytes)?)));
            let found = store.read(id).await.and_then(|found| found.map(decode_one).transpose());
            (StoreReply::Failed(id), found.map(|found| StoreReply::Read(id, found)))
        }
        StoreRequest::Swap { page, expected, content } => {
            let token = store.swap(page, expected, content.encode()).await;
            (StoreReply::Failed(page), token.map(|token| StoreReply::Swapped(page, token)))
        }
    };
    reply.unwrap_or_else(|error| {
        warn!("a catalog request failed: {error:#}");
        failure
    })
}

pub(super) async fn keep_connected(address: Arc<str>, hello: Hello, keyring: Keyring, events: mpsc::Sender<Event>) {
    let node = hello.to;
    let tell = async |event| _ = events.send(Event::Agent(node, address.clone(), event)).await;
    loop {
        let mut delay = REDIAL_DELAY;
        match Connection::dial(&address, &hello, &keyring).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                warn!(%node, "cannot trust an agent: {error}");
                delay = REFUSED_DELAY;
            }
            Err(error) => debug!(%node, "cannot reach an agent: {error}"),
            Ok(Connection { mut reader, mut writer }) => {
                let (outbox, mut outgoing) = mpsc::unbounded_channel();
                tell(AgentEvent::Connected(outbox)).await;
                let mut is_welcome = false;
                let listen = async {
                    loop {
                        let message = reader.next_or_silence().await?;
                        match &message {
                            ToOperator::Heartbeat => continue,
                            ToOperator::Refused(_) => delay = REFUSED_DELAY,
                            ToOperator::Welcome(_) => {
                                is_welcome = true;
                                info!(%node, "reached an agent");
                            }
                            _ => {}
                        }
                        tell(AgentEvent::Heard(message)).await;
                    }
                };
                let speak = async {
                    loop {
                        let message = timeout(HEARTBEAT_INTERVAL, outgoing.recv()).await.ok().flatten();
                        for frame in message.unwrap_or(ToAgent::Heartbeat).into_frames() {
                            transport::send(&mut writer, &frame).await?;
                        }
                    }
                };
                let ended: io::Result<()> = tokio::select! {
                    ended = listen => ended,
                    ended = speak => ended,
                };
                if let (true, Err(error)) = (is_welcome, ended) {
                    info!(%node, "lost an agent: {error}");
                    tell(AgentEvent::Lost).await;
                }
            }
        }
        sleep(delay).await;
    }
}
