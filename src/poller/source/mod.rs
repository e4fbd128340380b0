//! The parts that deal with the queue.

pub mod ages;
pub mod dead_letters;
pub mod deletes;
pub mod heartbeats;
pub mod receiver;
