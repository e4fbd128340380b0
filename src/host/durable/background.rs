//! What a durable host does by itself: it keeps its lease, wakes executions, and adopts those of hosts that are gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::mail::{Mail, Rejection, Request};
use super::schedule::now;
use super::service::Durable;
use super::store::{Error, Listed, Shelf, Survey};
use super::sweep;

const RENEW_EVERY: Duration = Duration::from_secs(10);

/// How often the store is looked at while it fails, or while a caller waits for a callback that another host may get.
const QUICK_TICK: Duration = Duration::from_secs(1);

const LONGEST_SWEEP_PAUSE: Duration = Duration::from_hours(1);
const ADOPTIONS_AT_ONCE: usize = 16;

impl Durable {
    /// Runs for ever.
    pub(super) async fn run_in_background(self) {
        let (gone, to_adopt) = watch::channel(BTreeSet::new());
        tokio::join!(
            self.keep_lease(&gone),
            self.keep_adopting(to_adopt),
            self.keep_waking(),
            self.keep_sweeping(&gone)
        );
    }

    /// An idle host makes two calls for each renewal, however many executions it has.
    async fn keep_lease(&self, gone: &watch::Sender<BTreeSet<String>>) {
        let (mut next_renewal, mut trust_from) = (Instant::now(), Instant::now());
        loop {
            let must_renew = Instant::now() >= next_renewal || self.problem().is_some();
            if must_renew || Arc::strong_count(&self.0.callback_waiters) > 1 {
                match self.look_around(must_renew).await {
                    Ok(survey) if Instant::now() >= trust_from && must_renew => {
                        gone.send_modify(|gone| *gone = survey.gone);
                    }
                    Ok(_) => {}
                    Err(error) => {
                        debug!("{error}");
                        // After an outage of the store, every lease looks stale until its host has renewed it.
                        trust_from = Instant::now() + RENEW_EVERY;
                    }
                }
            }
            if must_renew {
                next_renewal = Instant::now() + RENEW_EVERY;
            }
            sleep(QUICK_TICK).await;
        }
    }

    async fn look_around(&self, must_renew: bool) -> Result<Survey, Error> {
        let leases = &self.0.leases;
        if must_renew {
            leases.renew().await?;
        }
        let survey = leases.survey().await?;
        leases.clear_wakes(&survey.wakes).await?;
        for name in &survey.wakes {
            if self.0.directory.has(name) {
                drop(self.post(name, Mail::Wake(None)));
            } else if self.0.schedule.has(name) {
                self.0.schedule.set(name, Some(now()));
            }
        }
        Ok(survey)
    }

    async fn keep_adopting(&self, mut gone: watch::Receiver<BTreeSet<String>>) {
        while gone.changed().await.is_ok() {
            let hosts = gone.borrow_and_update().clone();
            for host in hosts {
                if !self.0.host.stop.is_cancelled() && self.adopt_from(&host).await.is_err() {
                    warn!(host, "some executions of a host that is gone are not taken over yet; will retry");
                }
            }
        }
    }

    async fn adopt_from(&self, host: &str) -> Result<(), Rejection> {
        let (catalog, shelf) = (&self.0.catalog, Shelf::Open(host));
        let mut entries: Vec<_> = catalog.entries(shelf).try_collect().await?;
        if !entries.is_empty() {
            info!(host, executions = entries.len(), "taking over from a host that is gone");
        }
        // The hosts that remain all do this at once, and so each gets a part.
        fastrand::shuffle(&mut entries);
        let adopt = async |listed: Listed| {
            if self.0.host.stop.is_cancelled() {
                return Err(Rejection::Busy);
            }
            if catalog.has(shelf, &listed).await? {
                self.ask(&listed.name, Request::AdoptFrom(host.into())).await?;
                catalog.remove(shelf, &[listed]).await?;
            }
            Ok(())
        };
        // One that fails must not keep the others waiting.
        let results: Vec<_> = stream::iter(entries).map(adopt).buffer_unordered(ADOPTIONS_AT_ONCE).collect().await;
        results.into_iter().collect::<Result<(), _>>()?;
        catalog.take_down(shelf).await?;
        Ok(self.0.leases.forget(host).await?)
    }

    async fn keep_waking(&self) {
        while let Ok(turn) = self.0.turns.clone().acquire_owned().await {
            let Some(name) = self.0.host.stop.run_until_cancelled(self.0.schedule.next_due()).await else { return };
            if self.post(&name, Mail::Wake(Some(turn))).is_err() {
                self.0.schedule.set(&name, Some(now()));
                sleep(QUICK_TICK).await;
            }
        }
    }

    async fn keep_sweeping(&self, gone: &watch::Sender<BTreeSet<String>>) {
        let options = &self.0.options;
        loop {
            if let Err(error) =
                async { sweep::run(&self.0).await.and(self.find_shelves_with_no_host(gone).await) }.await
            {
                warn!("cannot delete old executions; allow listing and deleting: {error}");
            }
            sleep(LONGEST_SWEEP_PAUSE.min(options.retention).min(options.keep_abandoned)).await;
        }
    }

    /// A host that was wrongly taken for dead may have shelved more after its lease was deleted.
    async fn find_shelves_with_no_host(&self, gone: &watch::Sender<BTreeSet<String>>) -> Result<(), Error> {
        let (mut hosts, survey) = (self.0.catalog.hosts().await?, self.0.leases.survey().await?);
        hosts.retain(|host| *host != self.0.id && !survey.alive.contains(host) && !survey.gone.contains(host));
        if !hosts.is_empty() {
            gone.send_modify(|gone| gone.extend(hosts));
        }
        Ok(())
    }

    /// The lease comes first, or the shelf would look like one with no host.
    pub(super) async fn arrive(&self) -> Result<(), Error> {
        self.0.leases.renew().await?;
        self.0.catalog.set_up(Shelf::Open(&self.0.id)).await
    }

    /// Gives up the lease once the last task has ended, so that another host need not wait for it to go stale.
    pub async fn leave(&self) {
        let leave = async {
            if !self.0.schedule.is_empty() {
                return self.0.leases.leave().await;
            }
            self.0.catalog.take_down(Shelf::Open(&self.0.id)).await?;
            self.0.leases.forget(&self.0.id).await
        };
        if let Err(error) = leave.await {
            warn!("other hosts take over only once this one's lease is stale: {error}");
        }
    }
}
