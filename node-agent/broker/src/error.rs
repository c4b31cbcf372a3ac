//! The two ways in which a request fails: with an error code for one partition, or by losing its connection.

use std::io;

use ballast_control::{GroupId, Offset};
use ballast_replication::Locked;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    #[error("the client closed it")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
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
    #[error("its TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("it sent {0:?} where a login with SCRAM was due")]
    NotLoggedIn(ApiKey),
    #[error("its login failed: {0}")]
    LoginFailed(String),
    #[error("it did not get through TLS and login in time")]
    LoginTooSlow,
    #[error("too many newer connections had yet to log in")]
    CrowdedOut,
    #[error("this node's memory allows {0} connections")]
    NoSeat(usize),
    #[error("its user was removed, or has a new password")]
    Revoked,
    #[error("cannot encode a reply: {0}")]
    Unencodable(String),
}

impl From<io::Error> for Hangup {
    /// Probes and most clients leave without TLS's goodbye.
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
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
