//! `sqs-bridge check`

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::bail;

use super::print;
use crate::report::Problem;
use crate::settings::manifest::{self, Binding};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests with QueueBindings, or - for standard input
    #[arg(short, long = "file", required = true, num_args = 1.., value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let bindings = manifest::read_all(&args.files)?;
    let mut readers = HashMap::<_, Vec<&Binding>>::new();
    bindings.iter().for_each(|binding| readers.entry(binding.settings.queue.arn()).or_default().push(binding));
    for binding in bindings.iter().filter(|binding| !binding.settings.filters.is_empty()) {
        if let Some(other) = readers[&binding.settings.queue.arn()].iter().find(|other| !std::ptr::eq(**other, binding))
        {
            eprintln!("warning: QueueBinding {}: {}", binding.name, Problem::shared_queue(&other.name));
        }
    }
    let mut first_members = HashMap::new();
    for binding in bindings.iter().filter(|binding| binding.settings.pool.is_some()) {
        let first = first_members.entry((&binding.namespace, &binding.settings.pool)).or_insert(binding);
        if let Some(field) = binding.settings.pod.difference(&first.settings.pod) {
            bail!("QueueBinding {}, beside {}: {}", binding.name, first.name, Problem::pool_mismatch(field));
        }
    }
    print(&bindings.iter().map(|binding| format!("QueueBinding {} is valid\n", binding.name)).collect::<String>())
}
