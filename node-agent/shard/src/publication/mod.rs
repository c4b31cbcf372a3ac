//! Keeps a shard's changes until they are in their change topics.
//!
//! As each replica applies a change, it puts a copy into the topic's *outbox*, a numbered queue in its store. So a
//! replica that began from a snapshot has every unpublished change too, and a topic that is down holds no log back.
//! The leader reads the outbox, and now and then logs how far the topic has it, on which every replica deletes that part.
//!
//! - A change's partition must not depend on who sends it or when, so the number of partitions is logged: a [`Route`].
//! - A chunk's donor may have changes of it left. Its recipient then queues a [`Debt`], which holds all later items back.
//!   A debt names only items that are older than itself, so no two wait for each other.

mod items;
mod leader;
mod outboxes;
#[cfg(test)]
pub(crate) mod played;
mod steps;
#[cfg(test)]
mod tests;
mod versions;

pub use items::{ChangeEvent, Debt, Next, Unpublished};
pub use leader::Outbox;
pub(crate) use outboxes::Outboxes;
pub use outboxes::Route;
pub(crate) use steps::{Publication, log_debts};
pub(crate) use versions::PublishedVersions;
