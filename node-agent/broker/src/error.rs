//! The two ways in which a request fails: with an error code for one partition, or by losing its connection.

use std::io;

use ballast_control::{GroupId, Offset};
use ballast_replication::Locked;
use kafka_protocol::ResponseError;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error("the client closed it")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("malformed request: {0}")]
    Malformed(String),
    #[error("a request of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("version {version} of API {key} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("it was too slow while other connections waited for its memory")]
    TooSlow,
    #[error("this node is not in the catalog")]
    NotReady,
    #[error("a write with acks=0 failed: {0}")]
    Unacknowledged(Failure),
    #[error("cannot encode a reply: {0}")]
    Unencodable(String),
}

impl From<bytes::TryGetError> for Hangup {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed("it ends early".into())
    }
}

/// An error code with its cause, for the replies that can carry one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .cause.as_deref().map_or_else(|| .code.to_string(), str::to_owned))]
pub(crate) struct Failure {
    pub(crate) code: ResponseError,
    pub(crate) cause: Option<String>,
}

impl Failure {
    pub(crate) fn new(code: ResponseError, cause: impl Into<String>) -> Self {
        Self { code, cause: Some(cause.into()) }
    }
}

impl From<ResponseError> for Failure {
    fn from(code: ResponseError) -> Self {
        Self { code, cause: None }
    }
}

/// Logs why a partition cannot be read, since the code that clients get has no room for it.
pub(crate) fn storage_error(group: GroupId, error: impl std::fmt::Display) -> ResponseError {
    tracing::error!(%group, %error, "cannot read a partition");
    ResponseError::KafkaStorageError
}

/// A damaged replica steps down, so that the client's retry reaches a sound one.
pub(crate) fn unreadable(locked: &mut Locked<'_>, group: GroupId, from: Offset, error: io::Error) -> ResponseError {
    if ballast_log::is_damage(&error) {
        locked.damaged(from);
    }
    storage_error(group, error)
}
