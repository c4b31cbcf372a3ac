//! What the operator and the agents share: ids, the catalog, control messages and their transport.

pub mod access;
pub mod catalog;
pub mod clock;
pub mod envelope;
pub mod http;
pub mod ids;
pub mod key;
pub mod lobby;
pub mod membership;
pub mod messages;
pub mod metrics;
pub mod pieces;
pub mod settings;
pub mod tls;
pub mod transport;
pub mod value;

pub use clock::Moment;
pub use ids::{ClusterId, Epoch, Generation, GroupId, NodeId, Offset, OwnerId, Rank, ReplicaId};
pub use membership::{Durability, Member, Membership, Quorum};

/// The bytes that an agent sizes itself for when its node has no memory limit.
pub const DEFAULT_NODE_MEMORY: u64 = 512 << 20;
