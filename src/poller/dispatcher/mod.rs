//! The parts that deal with the function.

pub mod batcher;
pub mod breaker;
pub mod retries;
