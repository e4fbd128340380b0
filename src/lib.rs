//! AWS Lambda's SQS trigger, for Kubernetes.
//!
//! This library exists for the `sqs-bridge` binary, its tests and its benchmarks; it is not a
//! stable API. Imports point one way:
//! [`cli`] → [`controller`] | [`poller`] | [`host`] | [`dlq`] | [`import`] → the rest.

pub mod api;
pub mod cli;
pub mod controller;
pub mod dlq;
pub mod emulator;
pub mod filter;
#[cfg(unix)]
pub mod host;
pub mod import;
pub mod poller;
pub mod queue;
pub mod scaling;
pub mod target;
pub mod telemetry;
