//! Moves a chunk between two shards without leaders. Each copy plays its own part, and the catalog decides.
//!
//! 1. Each donor copy logs the move. Each recipient copy then pulls the range from all of them, hidden.
//! 2. Once all have, they report COMMIT. The catalog takes that or a failure, whichever comes first.
//! 3. After it, a recipient seals every donor, pulls the rest from every one, and owns the range.
//! 4. Once all own it, they report DONE. When the catalog has ended the move, the side that lost deletes its copy.

mod asks;
mod fetch;
#[cfg(test)]
mod model;
mod parts;
mod steps;
mod tend;

pub(crate) use asks::{Reply, Request, answer};
pub(crate) use parts::{Part, join_late};
pub(crate) use tend::tend;

use super::records::{Passage, Transit, Weight};
use crate::draft::Draft;
use crate::protocol::Failure;

/// Logs a copy's next part, or with `None` its end, if `last` is still the latest.
fn record(draft: &mut Draft<'_>, passage: &Passage, last: Option<&Transit>, part: Option<Part>) -> Result<(), Failure> {
    if draft.transit()? != last {
        return Err(Failure::Unavailable);
    }
    if draft.is_changing(passage.collection) {
        return Err(Failure::Blocked);
    }
    let from = last.and_then(Transit::part);
    passage.revise(draft, Weight::default(), |ownership| parts::enter(ownership, passage, from, part.as_ref()));
    passage.log(draft, part.into());
    draft.desk().arrival = None;
    Ok(())
}
