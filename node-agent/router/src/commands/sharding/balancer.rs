//! `balancerStart`, `balancerStop` and `balancerStatus`. They concern chunks, and not replicas or leaders.

use std::collections::BTreeSet;

use ballast_control::catalog::{Catalog, Motive};
use ballast_control::messages::BalancerChange;
use ballast_query::{Code, Result};
use bson::{RawDocumentBuf, rawdoc};

use crate::commands::catalog::operator;
use crate::config::balancer_mode;
use crate::request::Request;

pub(crate) async fn start(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    change(&mut request, BalancerChange::Start).await.map(|()| RawDocumentBuf::new())
}

/// Answers once the moves that the balancer has begun have ended.
pub(crate) async fn stop(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    change(&mut request, BalancerChange::Stop).await?;
    let is_still = |catalog: &Catalog| {
        !catalog.balancing().is_stopped
            || !catalog.migrations().any(|it| matches!(it.began.motive, Motive::Size | Motive::Heat))
    };
    request.router.host.catalog_changes().wait_for(|catalog| is_still(catalog)).await.ok();
    Ok(RawDocumentBuf::new())
}

async fn change(request: &mut Request<'_>, change: BalancerChange) -> Result<()> {
    request.require_admin()?;
    operator::finish(request)?;
    request.router.change_balancer(Code::ILLEGAL_OPERATION, change).await
}

/// Rounds leave no trace unless they change something, so those that have are counted, while the changelog has them.
pub(crate) fn status(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let deeds = catalog.changelog().map(|it| it.deed).filter(|deed| deed.motive != Motive::Hand);
    let rounds: BTreeSet<_> = deeds.map(|deed| deed.at).collect();
    let is_moving = catalog.migrations().any(|it| it.began.motive != Motive::Hand);
    Ok(
        rawdoc! { "mode": balancer_mode(&catalog), "inBalancerRound": is_moving, "numBalancerRounds": rounds.len() as i64 },
    )
}
