//! Where executions are kept: a folder or an S3 bucket, behind one interface.
//!
//! ```text
//! sqs-bridge-executions/EXECUTION/NUMBER.json    the log of each execution
//! sqs-bridge-executions/index/FUNCTION/...       the catalog of executions, and the hosts' leases
//! ```

mod catalog;
mod leases;
mod log;
mod objects;

pub use self::catalog::{Catalog, Listed, Shelf};
pub use self::leases::{Leases, Survey};
pub use self::log::Log;
pub use self::objects::{Error, Store};
