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
mod runtime_api;
mod worker;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::info;

use self::durable::Durable;
pub use self::durable::Store;
use self::environment::Environment;
use self::front::Front;
use self::pool::Pool;
use self::processes::Processes;
use self::worker::Worker;
use crate::telemetry::{HostMetrics, Metrics};

/// For a caller that names no deadline. SQS hides no message for longer.
pub const LONGEST_CALL: Duration = Duration::from_hours(12);

/// Lambda's longest invocation.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(15);

/// Calls still arrive for a moment after SIGTERM. Refusing them is safe; closing on them fails their batch.
const LAME_DUCK: Duration = Duration::from_secs(2);

/// How long the last replies have to go out.
const LAST_REPLIES: Duration = Duration::from_secs(5);

pub struct Options {
    pub workers: usize,
    /// For one invocation.
    pub timeout: Duration,
    pub command: Vec<OsString>,
    /// Present for a durable function.
    pub store: Option<Store>,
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
    let has_own_folder = options.workers > 1 || options.store.is_some();
    let durable = match options.store {
        Some(store) => {
            Some(Durable::start(store, &mut environment, pool.clone(), metrics.clone(), stop.clone()).await?.into())
        }
        None => None,
    };
    info!("taking calls at http://{}/", listener.local_addr()?);

    let (drained, tasks) = (CancellationToken::new(), TaskTracker::new());
    let front =
        Front { pool: pool.clone(), durable, tasks: tasks.clone(), metrics: metrics.clone(), stop: stop.clone() };
    let server =
        axum::serve(listener, front.router(registry)).with_graceful_shutdown(drained.clone().cancelled_owned());
    let server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));
    let serving = async {
        stop.cancelled().await;
        info!("draining");
        sleep(LAME_DUCK).await;
        tasks.close();
        tasks.wait().await;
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
