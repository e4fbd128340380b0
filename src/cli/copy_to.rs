//! `sqs-bridge copy-to`. Our image has no `cp` with which an init container could pass the binary on.

use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Args {
    /// An existing folder, such as a volume that the function's container also mounts
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let copy = || {
        // The copy takes its name only when it is whole, and can then replace one that is running.
        let file = tempfile::NamedTempFile::new_in(&args.directory)?.into_temp_path();
        std::fs::copy(std::env::current_exe()?, &file)?;
        anyhow::Ok(file.persist(args.directory.join("sqs-bridge"))?)
    };
    copy().with_context(|| format!("cannot copy into {}; name a folder that can be written", args.directory.display()))
}
