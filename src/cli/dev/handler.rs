//! `sqs-bridge dev -- COMMAND`: a host for the handler, beside the poller.

use axum::serve::Listener;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{ANY_PORT, Args};
use crate::host::{self, DurableOptions, Options, Store};
use crate::settings::Destination;
use crate::settings::manifest::Binding;
use crate::telemetry::admin;

pub async fn serve(args: &Args, mut bindings: Vec<Binding>, stop: &CancellationToken) -> anyhow::Result<()> {
    let listener = admin::listen(ANY_PORT.into()).await?;
    let url: http::Uri = format!("http://{}/", listener.local_addr()?).parse()?;
    for Binding { settings, .. } in &mut bindings {
        // The manifest's path and headers are for its own server, and mean nothing to the host.
        settings.target.destination = Destination::Url(url.clone());
        settings.target.headers.clear();
        if !args.durable {
            settings.capacity.limits.concurrency_per_endpoint = Some(1);
        }
    }
    // Executions last as long as the queues do, which are in memory.
    let state = tempfile::tempdir()?;
    let is_durable = args.durable || bindings.iter().any(|binding| binding.settings.target.is_async);
    let durable = match is_durable {
        true => {
            Some(DurableOptions::with_defaults(Store::open(Url::from_file_path(state.path()).ok().as_ref()).await?))
        }
        false => None,
    };
    let options = Options {
        workers: 1,
        timeout: host::DEFAULT_TIMEOUT,
        command: args.command.clone(),
        durable,
        admin_address: None,
    };
    let drained = CancellationToken::new();
    let pollers = async {
        let result = super::serve(args, bindings, Some(&url), stop).await;
        drained.cancel();
        Ok(result)
    };
    let (result, ()) = tokio::try_join!(pollers, host::run(listener, options, drained.clone()))?;
    result
}
