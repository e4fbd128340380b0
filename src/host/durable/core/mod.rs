//! The rules of an execution: its operations, timers and history. Nothing here does I/O or reads a clock.
//!
//! An execution is the sum of its [`Change`]s. Its methods only propose changes, which count once they are stored.

mod change;
mod execution;
mod history;
mod operation;
mod update;

pub use self::change::{Change, Ending, Start, Terms};
pub use self::execution::{Execution, MAX_OPERATION_BYTES, MAX_PAGE, page_size};
pub use self::history::History;
pub use self::operation::{
    Kind, LONGEST_DELAY_SECONDS, Operation, Status, Time, TimeUnit, error_object, without_nulls,
};
pub use self::update::{Action, Update};
