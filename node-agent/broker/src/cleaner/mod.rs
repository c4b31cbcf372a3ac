//! Retention and compaction.

use std::sync::Arc;

use crate::Broker;

pub(crate) async fn run(_broker: Arc<Broker>) {}
