//! The group coordinator.

use std::sync::Arc;

use crate::Broker;

#[derive(Default)]
pub(crate) struct Groups {}

pub(crate) async fn run(_broker: Arc<Broker>) {}
