//! Runs an unchanged Lambda handler behind HTTP. It knows nothing of pollers.
//!
//! ```text
//! POST ──▶ front ──▶ pool ──▶ worker ◀── Runtime API ── the handler's process
//!            └──▶ durable ──▶ ┘  ◀────── checkpoints ───────┘
//! ```

mod durable;
mod environment;
mod front;
mod invocation;
pub mod keeper;
mod memory_limit;
mod pool;
mod processes;
mod request;
mod runtime_api;
mod worker;

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::Listener;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::info;

pub use self::durable::{Options as DurableOptions, Store};
use self::durable::{Running, Surroundings};
use self::environment::Environment;
use self::front::Front;
use self::pool::Pool;
use self::processes::Processes;
use self::worker::Worker;
use crate::report::execution::ADMIN_PORT;
use crate::telemetry::admin::Server;
use crate::telemetry::{HostMetrics, Metrics};

/// The deadline for a caller that names none. SQS hides no message for longer.
pub const LONGEST_CALL: Duration = Duration::from_hours(12);

/// Lambda's longest invocation.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(15);

/// Calls still arrive for a moment after SIGTERM. Refusing them is safe; closing on them fails their batch.
const LAME_DUCK: Duration = Duration::from_secs(2);

/// How long the last replies have to go out.
const LAST_REPLIES: Duration = Duration::from_secs(5);

pub struct Options {
    pub workers: usize,
    /// The longest that one invocation may take.
    pub timeout: Duration,
    pub command: Vec<OsString>,
    /// The options of the durable backend, if the function is durable.
    pub durable: Option<DurableOptions>,
    /// Where to serve also the calls that read and stop executions.
    pub admin_address: Option<SocketAddr>,
}

/// Several hosts may run on one machine, so all but the first get a free port, which their log names.
async fn start_usual_admin(routes: Router) -> anyhow::Result<Server> {
    match Server::start((Ipv4Addr::LOCALHOST, ADMIN_PORT).into(), routes.clone()).await {
        Ok(server) => Ok(server),
        Err(_) => Server::start((Ipv4Addr::LOCALHOST, 0).into(), routes).await,
    }
}

/// Runs until `stop` is cancelled and the open calls have ended.
pub async fn run(
    listener: impl Listener<Addr = SocketAddr>,
    options: Options,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    processes::allow_many_connections();
    let registry = Metrics::new()?;
    let (pool, processes) = (Arc::new(Pool::default()), Processes::adopt()?);
    let mut environment = Environment::of_this_process(options.workers)?;
    let metrics = HostMetrics::new(&registry, &environment.function_name)?;
    let has_own_folder = options.workers > 1 || options.durable.is_some();
    let (drained, tasks) = (CancellationToken::new(), TaskTracker::new());
    let surroundings = Surroundings {
        pool: pool.clone(),
        workers: options.workers,
        metrics: metrics.clone(),
        tasks: tasks.clone(),
        stop: stop.clone(),
    };
    let durable = match options.durable {
        Some(options) => Some(Running::start(options, surroundings, &mut environment).await?),
        None => None,
    };
    let front = Front {
        pool: pool.clone(),
        durable: durable.as_ref().map(|running| running.durable.clone()),
        tasks: tasks.clone(),
        metrics: metrics.clone(),
        stop: stop.clone(),
    };
    let routes = front.router(registry).merge(durable.as_ref().map(Running::public_routes).unwrap_or_default());
    let admin_routes = routes.clone().merge(durable.as_ref().map(Running::admin_routes).unwrap_or_default());
    let admin = match options.admin_address {
        Some(address) => Some(Server::start(address, admin_routes).await.context("--admin-listen")?),
        None if durable.is_some() => Some(start_usual_admin(admin_routes).await?),
        None => None,
    };
    admin.as_ref().inspect(|admin| info!("serving Lambda's API at http://{}/", admin.address));
    info!("taking calls at http://{}/", listener.local_addr()?);

    let server = axum::serve(listener, routes).with_graceful_shutdown(drained.clone().cancelled_owned());
    let server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));
    let serving = async {
        stop.cancelled().await;
        info!("draining");
        sleep(LAME_DUCK).await;
        tasks.close();
        tasks.wait().await;
        if let Some(durable) = &durable {
            durable.end().await;
        }
        drained.cancel();
        drop(timeout(LAST_REPLIES, server).await);
        Ok(())
    };
    let worker = Worker {
        command: options.command,
        timeout: options.timeout,
        has_own_folder,
        environment,
        processes,
        pool,
        metrics,
    };
    tokio::try_join!(serving, try_join_all((0..options.workers).map(|_| worker.keep_running(&drained)))).map(drop)
}
