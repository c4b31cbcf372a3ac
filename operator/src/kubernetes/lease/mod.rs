//! The Lease that picks the active operator.

mod rules;

use std::time::Duration;

use ballast_control::Moment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

pub(super) use self::rules::Reach;
use self::rules::{Candidate, Holder, READ_INTERVAL, Sighting, Step, TAKEOVER_AFTER};
use super::api::{Trouble, call_within};

pub(super) const LEASE_NAME: &str = "ballast-operator";
const CALL_LIMIT: Duration = Duration::from_secs(2);

/// While this operator is active, when it last sent a write that proved it the holder.
pub(super) type Tenure = Option<Moment>;

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

pub(super) struct Contender {
    leases: Api<Lease>,
    pod: String,
}

impl Contender {
    pub(super) fn new(client: Client, namespace: &str, pod: String) -> Self {
        Self { leases: Api::namespaced(client, namespace), pod }
    }

    /// Never returns.
    pub(super) async fn contend(&self, tenure: &watch::Sender<Tenure>, reach: impl Fn() -> Reach) {
        let (mut candidate, mut trouble) = (Candidate::default(), Trouble::default());
        let mut ticks = interval(READ_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            trouble.check("use the Lease", self.turn(&mut candidate, reach()).await);
            match (tenure.send_replace(candidate.held_at()), candidate.held_at()) {
                (None, Some(_)) => tracing::info!("this operator is now active"),
                (Some(_), None) => tracing::info!("another operator holds the Lease; standing by"),
                _ => {}
            }
        }
    }

    /// Lets the standby take over without waiting.
    pub(super) async fn release(&self) -> anyhow::Result<()> {
        let attempt = async || match self.read().await? {
            lease if holder(&lease) == Some(&self.pod) => self.write(lease, None).await,
            _ => Ok(()),
        };
        // A renewal that was cut short may land between the first read and its write.
        if attempt().await.is_ok() { Ok(()) } else { attempt().await }
    }

    async fn turn(&self, candidate: &mut Candidate, reach: Reach) -> anyhow::Result<()> {
        let lease = self.read().await.inspect_err(|_| candidate.could_not_read(Moment::now()))?;
        let holder =
            holder(&lease).map_or(Holder::Nobody, |pod| if pod == self.pod { Holder::Me } else { Holder::Other });
        let version = lease.metadata.resource_version.as_deref().unwrap_or_default();
        let now = Moment::now();
        match candidate.read(now, Sighting { holder, version }, reach) {
            Step::Wait => Ok(()),
            Step::Hold => self.write(lease, Some(self.pod.clone())).await.map(|()| candidate.held(now)),
            Step::Yield => {
                tracing::warn!(
                    "offering the Lease to the standby: {} of {} ready agents answer",
                    reach.reached,
                    reach.ready
                );
                self.write(lease, None).await
            }
        }
    }

    async fn read(&self) -> anyhow::Result<Lease> {
        Ok(call_within(CALL_LIMIT, self.leases.get_opt(LEASE_NAME)).await?.unwrap_or_default())
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, mut lease: Lease, holder: Option<String>) -> anyhow::Result<()> {
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if holder.is_some() && holder != spec.holder_identity {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.holder_identity, spec.renew_time) = (holder, now);
        spec.lease_duration_seconds = Some(TAKEOVER_AFTER.as_secs_f32().ceil() as i32);
        lease.metadata.name = Some(LEASE_NAME.to_owned());
        let params = PostParams::default();
        match lease.metadata.resource_version {
            Some(_) => call_within(CALL_LIMIT, self.leases.replace(LEASE_NAME, &params, &lease)).await?,
            None => call_within(CALL_LIMIT, self.leases.create(&params, &lease)).await?,
        };
        Ok(())
    }
}
