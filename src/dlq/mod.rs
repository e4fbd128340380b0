//! Reads a dead-letter queue, and sends chosen letters back.
//!
//! SQS cannot list a queue, so a [`Sweep`] receives every letter, keeps hidden those that stay, and
//! shows them again at the end. [`Selection`] and [`Route`] decide about each one.

mod kept;
mod letter;
mod selection;
mod sweep;
mod transfer;

pub use letter::{Letter, Origin};
pub use selection::{Decision, Route, Selection, Stay};
pub use sweep::{MAX_KEPT, Sweep, Tally};
pub use transfer::with_retries;
