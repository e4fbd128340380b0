//! `spec.logLevel`: the level for what one poller's task logs, in place of the level of the process.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::{EnvFilter, Layer};

use crate::api::spec::LogLevel;

tokio::task_local! {
    static CURRENT: BindingLevel;
}

/// Its clones share one level, so a change reaches a task that is running.
#[derive(Clone, Default)]
pub struct BindingLevel(Arc<Mutex<Option<Level>>>);

impl BindingLevel {
    pub fn set(&self, level: Option<LogLevel>) {
        *self.0.lock() = level.map(|level| match level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        });
    }

    pub async fn apply_to<F: Future>(self, work: F) -> F::Output {
        CURRENT.scope(self, work).await
    }
}

/// Lets a binding's level decide about our own lines, and the filter of the process about all others.
pub(super) struct BindingFilter(pub EnvFilter);

fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
}

impl<S: Subscriber> Layer<S> for BindingFilter {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) { Interest::sometimes() } else { Layer::<S>::register_callsite(&self.0, metadata) }
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        match CURRENT.try_with(|level| *level.0.lock()) {
            Ok(Some(level)) if is_ours(metadata) => *metadata.level() <= level,
            _ => self.0.enabled(metadata, context),
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.max_level_hint().map(|most| most.max(LevelFilter::DEBUG))
    }
}
