//! Runs a forecast within bounds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ballast_control::clock::wall_clock;
use ballast_plan::Declared;
use ballast_plan::coordinator::Observation;
use ballast_plan::forecast::{Forecast, forecast};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub(crate) const FORECAST_LIMIT: Duration = Duration::from_secs(20);
/// A request that waits holds one of the few connections that status and the readiness probe need too.
const WAIT_LIMIT: Duration = Duration::from_secs(5);

/// Each takes a core and a copy of the catalog.
static TURN: Semaphore = Semaphore::const_new(1);

/// `declare` gives the wishes with the change in them. It may be slow too, since it evaluates rules.
pub(crate) async fn preview(
    declare: impl FnOnce(&Observation) -> anyhow::Result<Declared> + Send + 'static,
    observation: Arc<Observation>,
) -> anyhow::Result<Forecast> {
    ensure!(observation.catalog.cluster().is_some(), "the operator is opening the catalog; try again");
    let turn = timeout(WAIT_LIMIT, TURN.acquire())
        .await
        .ok()
        .context("the operator is busy with another plan; try again")??;
    let work = move || {
        let (_turn, began) = (turn, Instant::now());
        Ok(forecast(&declare(&observation)?, &observation, wall_clock(), || began.elapsed() > FORECAST_LIMIT))
    };
    spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use ballast_control::ClusterId;
    use ballast_control::catalog::Edit;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_do_not_pile_up_behind_a_long_one() {
        let mut observation = Observation::default();
        observation.catalog.apply(Edit::Identify(ClusterId(1)));
        let _long_one = TURN.acquire().await.unwrap();
        let refusal = preview(|_| unreachable!(), Arc::new(observation)).await.unwrap_err();
        assert!(refusal.to_string().contains("busy with another plan"));
    }
}
