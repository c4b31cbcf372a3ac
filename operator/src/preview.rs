//! Runs a forecast within bounds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ballast_control::clock::wall_clock;
use ballast_plan::Declared;
use ballast_plan::coordinator::Observation;
use ballast_plan::forecast::{Forecast, forecast};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

pub(crate) const FORECAST_LIMIT: Duration = Duration::from_secs(20);

/// Each takes a core and a copy of the catalog.
static TURN: Semaphore = Semaphore::const_new(1);

/// `declare` gives the wishes with the change in them. It may be slow too, since it evaluates rules.
pub(crate) async fn preview(
    declare: impl FnOnce(&Observation) -> anyhow::Result<Declared> + Send + 'static,
    observation: Arc<Observation>,
) -> anyhow::Result<Forecast> {
    ensure!(observation.catalog.cluster().is_some(), "the operator is opening the catalog; try again");
    let turn = TURN.acquire().await?;
    let work = move || {
        let (_turn, began) = (turn, Instant::now());
        Ok(forecast(&declare(&observation)?, &observation, wall_clock(), || began.elapsed() > FORECAST_LIMIT))
    };
    spawn_blocking(work).await?
}
