//! Everything that the poller does with S3. `fetches` and `deletes` decide, and `transfer` moves the bytes.

mod deletes;
mod fetches;
pub mod transfer;

pub use self::deletes::{Delete, Deletes};
pub use self::fetches::{Fetch, FetchId, Fetched, Fetches, Room};
