//! `sqs-bridge import`

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::print;
use super::terminal::printable;
use crate::documents;
use crate::import::{self, Functions, Verdict};
use crate::settings::{self, manifest};

const LINE_WIDTH: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    /// The output of `aws lambda list-event-source-mappings` or `get-event-source-mapping`, as JSON or YAML
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The output of `aws lambda list-functions`, for the timeouts
    #[arg(long, value_name = "FILE")]
    functions: Option<PathBuf>,
    /// The namespace to write into each binding
    #[arg(short, long)]
    namespace: Option<String>,
    /// Put every binding in this pool, so that they share one pod
    #[arg(long, value_parser = pool, value_name = "NAME")]
    pool: Option<String>,
}

fn pool(name: &str) -> Result<String, String> {
    settings::pool_name(name).map_err(|invalid| invalid.problem)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.namespace.as_deref().map(manifest::check_namespace).transpose().context("--namespace")?;
    let read_functions = |file: &PathBuf| {
        documents::read(file)
            .and_then(|documents| Functions::of(&documents))
            .with_context(|| file.display().to_string())
    };
    let functions = args.functions.as_ref().map(read_functions).transpose()?;
    let convert = || import::convert(&documents::read(&args.file)?, functions.as_ref(), args.namespace.as_deref());
    let (mut manifests, mut report, mut imported, mut refused) = (String::new(), String::new(), 0, 0);
    for (subject, verdict) in convert().with_context(|| args.file.display().to_string())? {
        let mut say = |line: &str| report += &(printable(&format!("{subject}: {line}"), LINE_WIDTH) + "\n");
        match verdict {
            Verdict::Imported { mut binding, notes } => {
                if let Some(pool) = &args.pool {
                    binding["spec"]["pods"]["pool"] = pool.as_str().into();
                }
                notes.iter().for_each(|note| say(note));
                manifests += "---\n";
                manifests.extend(notes.iter().map(|note| format!("# {}\n", printable(note, LINE_WIDTH))));
                manifests += &serde_saphyr::to_string(&binding)?;
                imported += 1;
            }
            Verdict::OtherSource => say("skipped, as its source is not SQS"),
            Verdict::Refused(why) => {
                say(&format!("not imported: {why}"));
                refused += 1;
            }
        }
    }
    print(&manifests)?;
    eprint!("{report}");
    if functions.is_none() && imported > 0 {
        eprintln!("every target.timeout is the default, 30s; pass --functions FILE to carry the timeouts over");
    }
    eprintln!("imported {imported}, suspended; for each, disable the mapping and then set spec.suspend to false");
    ensure!(refused == 0, "{refused} of the SQS mappings could not be imported; the lines above say why");
    Ok(())
}
