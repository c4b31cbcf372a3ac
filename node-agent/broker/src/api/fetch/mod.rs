//! Fetch, v4-18.
//!
//! A session belongs to its connection. A follower serves only the clients of its own zone. A request from a replica
//! counts as a consumer's. Partitions that a full reply left out go first in the next one, whatever the request's order.

mod request;
mod response;
mod room;
mod session;
mod slots;
mod source;

use std::sync::Arc;
use std::time::Duration;

use request::{PartitionKey, Position};
use response::{Fetched, Response};
use room::Room;
use session::Session;
pub(crate) use session::Sessions;
use source::{Changes, Source};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Asked;
use crate::connection::Output;
use crate::error::Hangup;

const MAX_WAIT: Duration = Duration::from_secs(30);

/// What a connection's fetches leave for the next. They run one at a time.
#[derive(Default)]
pub(crate) struct Bookmarks(Mutex<Marks>);

#[derive(Default)]
struct Marks {
    session: Option<Session>,
    /// The first partition that the last reply without a session had no room for.
    left_out: Option<PartitionKey>,
}

pub(super) async fn answer(
    Asked { broker, account, bookmarks, permit, call, body, .. }: Asked<'_>,
) -> Result<Output, Hangup> {
    let request = request::decode(call, body)?;
    let known = broker.topics()?;
    let marks = &mut *bookmarks.0.lock().await;
    let session = match broker.fetch_sessions.resume(&mut marks.session, &request, &broker.host) {
        Ok(session) => session,
        Err(error) => return Response { error: Some(error), ..Default::default() }.encode(call),
    };
    let deadline = Instant::now() + request.max_wait.min(MAX_WAIT);
    let changes = session.as_ref().map_or_else(Arc::<Changes>::default, |session| session.changes.clone());
    let source =
        Source { broker, permit, known: &known, request: &request, changes: &changes, in_session: session.is_some() };
    let room = || Room::new(request.max_bytes, account.has_room());

    let mut response = Response::default();
    if let Some(session) = session {
        loop {
            session.catch_up(&known, &request);
            if source.is_due(session.slots.lively()) || !changes.before(deadline).await {
                break;
            }
        }
        let fetched = source.read(session.slots.lively(), room());
        (response.session_id, response.partitions) = (session.id, session.slots.settle(fetched));
    } else if !request.positions.is_empty() {
        let listed = || request.positions.iter().map(|(key, position)| (key, position));
        while !source.is_due(listed()) && changes.before(deadline).await {}
        response.partitions = read_in_turn(&request.positions, &mut marks.left_out, |positions| {
            source.read(positions.iter().flat_map(|part| part.iter().map(|(key, position)| (key, position))), room())
        });
    }
    response.endpoints =
        permit.client.listener.hinted(&known.catalog, response.partitions.iter().filter_map(|(_, one)| one.hint));
    response.encode(call)
}

/// Reads from the partition that was `left_out` on, around the list, and answers in the list's order.
fn read_in_turn(
    positions: &[(PartitionKey, Position)],
    left_out: &mut Option<PartitionKey>,
    read: impl FnOnce([&[(PartitionKey, Position)]; 2]) -> Vec<(PartitionKey, Fetched)>,
) -> Vec<(PartitionKey, Fetched)> {
    let first = left_out.take().and_then(|wanted| positions.iter().position(|(key, _)| *key == wanted)).unwrap_or(0);
    let mut fetched = read([&positions[first..], &positions[..first]]);
    *left_out = fetched.iter().find(|(_, one)| one.is_left_out).map(|(key, _)| key.detached());
    fetched.rotate_right(first);
    fetched
}
