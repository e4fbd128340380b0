//! The backend of Lambda's durable functions, for AWS's unchanged SDKs.
//!
//! ```text
//! api, background ──▶ service ──▶ runner (one task for each execution) ──▶ store ──▶ core
//! ```
//!
//! `core` has the rules, and does no I/O. Every change is stored before it is acknowledged.

mod api;
mod backend;
mod background;
mod chained;
mod core;
mod dead_letters;
mod directory;
mod event;
mod mail;
mod names;
mod runner;
mod schedule;
mod service;
mod store;
mod summary;
mod sweep;

use std::net::Ipv4Addr;

use axum::Router;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use self::backend::Backend;
pub use self::backend::{Options, Surroundings};
pub use self::names::is_name;
pub use self::service::{Durable, Wishes};
pub use self::store::Store;
use super::environment::{self, Environment};
use crate::queue::Identity;
use crate::s3;
use crate::telemetry::admin::Server;

/// The backend works for as long as this lives.
pub struct Running {
    pub durable: Durable,
    _api: Server,
    background: AbortOnDropHandle<()>,
}

impl Running {
    /// Points the handler's SDK at the backend.
    pub async fn start(options: Options, host: Surroundings, environment: &mut Environment) -> anyhow::Result<Self> {
        let durable = Durable(Backend::new(options, host, environment)?.into());
        let routes = api::checkpoints::router(durable.clone()).merge(api::callbacks::router(durable.clone()));
        let api = Server::start((Ipv4Addr::LOCALHOST, 0).into(), routes).await?;
        environment.variables.insert("AWS_ENDPOINT_URL_LAMBDA", format!("http://{}", api.address));
        // The SDK signs its checkpoints, and any keys will do.
        if !durable.is_shared() && s3::Credentials::new(&Identity::own(), &environment::region()).await.is_empty().await
        {
            info!("the pod has no AWS identity, so the handler gets placeholder keys");
            environment
                .variables
                .extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "none".into())));
        }
        durable.arrive().await?;
        Ok(Self {
            background: AbortOnDropHandle::new(tokio::spawn(durable.clone().run_in_background())),
            _api: api,
            durable,
        })
    }

    pub fn public_routes(&self) -> Router {
        api::callbacks::router(self.durable.clone())
    }

    pub fn admin_routes(&self) -> Router {
        api::executions::router(self.durable.clone())
    }

    /// Ends the backend's work. It is called after the last task has ended.
    pub async fn end(&self) {
        self.background.abort();
        self.durable.leave().await;
    }
}
