//! Lets one replica lead, by compare-and-swap on a Lease.
//!
//! Only local clocks are compared: the leader steps down when it has not renewed for a while, and
//! the others wait longer than that from when they last saw the Lease change.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const TRY_EVERY: Duration = Duration::from_secs(2);
const TRY_DEADLINE: Duration = Duration::from_secs(4);
const STEP_DOWN_AFTER: Duration = Duration::from_secs(9);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(12);

pub struct Candidate {
    api: Api<Lease>,
    lease_name: String,
    identity: String,
    /// The Lease's version, and since when it has had it.
    seen: (Option<String>, Instant),
    is_failing: bool,
}

impl Candidate {
    pub fn new(client: Client, lease_name: String) -> Self {
        let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or_default(), fastrand::u32(..));
        Self {
            api: Api::default_namespaced(client),
            lease_name,
            identity,
            seen: (None, Instant::now()),
            is_failing: false,
        }
    }

    /// Gives the moment from which it has held the Lease.
    pub async fn acquire(&mut self) -> Instant {
        info!(lease = self.lease_name, identity = self.identity, "waiting to lead");
        loop {
            let started = Instant::now();
            if self.try_to_write(true).await {
                return started;
            }
            sleep(TRY_EVERY).await;
        }
    }

    /// Returns when another replica may be about to lead.
    pub async fn keep(&mut self, mut renewed: Instant) {
        loop {
            let renewal = async {
                sleep(TRY_EVERY).await;
                (Instant::now(), self.try_to_write(true).await)
            };
            match timeout_at(renewed + STEP_DOWN_AFTER, renewal).await {
                Ok((started, true)) => renewed = started,
                Ok((_, false)) => {}
                Err(_) => return warn!("the lease was not renewed in time; stepping down"),
            }
        }
    }

    /// Gives up the Lease, so that the next leader need not wait for it to expire.
    pub async fn release(&mut self) {
        self.try_to_write(false).await;
    }

    async fn try_to_write(&mut self, holds: bool) -> bool {
        let result = timeout(TRY_DEADLINE, self.write(holds)).await.unwrap_or_else(|silence| Err(silence.into()));
        if let Some(error) = result.as_ref().err().filter(|_| !self.is_failing) {
            warn!(%error, "cannot use the lease; check the API server and the controller's RBAC");
        }
        self.is_failing = result.is_err();
        result.unwrap_or(false)
    }

    async fn write(&mut self, holds: bool) -> anyhow::Result<bool> {
        let mut lease = self.api.get_opt(&self.lease_name).await?.unwrap_or_default();
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.spec.take().and_then(|spec| spec.holder_identity);
        if holder.is_some_and(|holder| holder != self.identity) && self.seen.1.elapsed() < TAKE_OVER_AFTER {
            return Ok(false);
        }
        lease.metadata.name = Some(self.lease_name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: holds.then(|| self.identity.clone()),
            lease_duration_seconds: TAKE_OVER_AFTER.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.lease_name, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }
}
