//! The operator's decisions, free of I/O.

pub mod balance;
pub mod coordinator;
mod declared;
pub mod disruption;
pub mod forecast;
mod indexes;
mod layout;
mod mirrors;
mod reception;
mod retries;
pub mod rollout;
mod slots;
pub mod status;
mod turnstile;
mod wording;

#[cfg(test)]
mod tests;

pub use declared::Declared;
pub use layout::{bin, catalog_edits};
pub use mirrors::{GENERATION_LABEL, MirrorStep, mirror_steps, mirrored};
pub use reception::{Outlook, Reception, Turn};
pub use slots::{Numbering, ORDINAL_LABEL, POOL_LABEL, Slot, node_slots};
#[cfg(test)]
use status::status;
pub use status::{Event, ResourceReport, Status, assess, events};
pub use wording::listed;
