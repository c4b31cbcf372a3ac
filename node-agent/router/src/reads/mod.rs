//! Runs reads. `find`, `count`, `distinct` and `aggregate` are all pipelines, which a cursor pulls batch by batch.

pub(crate) mod cursor;
pub(crate) mod cursors;
pub(crate) mod job;
mod scan;
mod shelf;
pub(crate) mod spill;
mod stages;
mod statistics;
mod step;
pub(crate) mod stream;
pub(crate) mod trace;
mod views;
mod worker;

pub(crate) use statistics::Extent;
