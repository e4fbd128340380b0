//! AWS Lambda's SQS trigger, for Kubernetes.
//!
//! This library exists for the `sqs-bridge` binary, its tests and its benchmarks; it is not a
//! stable API. Imports point one way, in the order that `tests/binary/layers.rs` gives.

// Only the fuzzing example uses it, and an example cannot have an optional dependency of its own.
#[cfg(feature = "fuzz")]
use libfuzzer_sys as _;

pub mod api;
pub mod assignment;
mod backoff;
pub mod cli;
pub mod controller;
pub mod dlq;
pub mod documents;
pub mod emulator;
pub mod filter;
#[cfg(unix)]
pub mod host;
pub mod import;
pub mod mounts;
pub mod poller;
pub mod queue;
pub mod report;
pub mod s3;
pub mod scaling;
pub mod settings;
pub mod supervisor;
pub mod target;
pub mod telemetry;
mod trace_context;
