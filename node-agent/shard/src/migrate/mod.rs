//! Moves a chunk between two shards. The recipient's leader drives, and the donor's answers.
//!
//! 1. The donor opens a *session*: a view of its store, and a list of what changes from then on.
//! 2. The recipient logs the view's documents in their final places, hidden since it does not own their range.
//! 3. It pulls the changes. When few are left, the donor holds new writes back.
//! 4. With all of them committed, it asks for the hand-over. The donor logs that only if nothing has changed since.
//! 5. The recipient logs that it owns the range, or declines, and tells the donor. Whoever has lost deletes its copy.
//!
//! A session lives in the memory of the donor's leader, so any failure before the hand-over begins a new one. After
//! the hand-over, the two logs hold all that is needed.

mod copies;
mod desk;
mod donor;
mod driver;
mod mending;
mod messages;
#[cfg(test)]
mod model;
mod post;
mod recipient;
mod records;
pub(crate) mod roaming;
mod source;
mod sweep;
mod tend;

pub(crate) use copies::Copies;
pub(crate) use desk::Desk;
pub(crate) use messages::{Reply, Request};
pub(crate) use records::{Foreign, Transit, Weight};
pub(crate) use tend::{answer, tend};
