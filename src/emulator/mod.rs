//! An in-memory SQS, for `dev`, tests and benchmarks.
//!
//! [`Broker::router`] serves SQS's JSON protocol to the AWS CLI and SDKs, and a [`MemoryQueue`] is
//! also a [`crate::queue::Queue`] with no socket, which runs on paused time. Where SQS may be
//! unkind, so is this: a superseded handle deletes nothing, and an abandoned long poll still takes
//! messages. A queue's [`Behaviour`] adds short receives, round trips, loose order and SQS's quotas.

mod attributes;
mod behaviour;
mod broker;
mod checks;
mod direct;
mod error;
mod memory_queue;
mod protocol;
mod recent;
mod store;

pub use behaviour::Behaviour;
pub use broker::Broker;
pub use error::SqsError;
pub use memory_queue::MemoryQueue;

pub const ACCOUNT: &str = "000000000000";
pub const REGION: &str = "us-east-1";
