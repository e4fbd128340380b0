//! The rules of an execution. Nothing here does I/O or reads a clock.

pub mod execution;
pub mod operation;
