//! `sqs-bridge import`

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::print;
use super::terminal::printable;
use crate::documents;
use crate::import::folder::{self, File, Images, SUMMARY_FILE};
use crate::import::{self, Functions, Options, Verdict};
use crate::settings::{self, manifest};

const LINE_WIDTH: usize = 500;
const BRIDGE_IMAGE: &str = concat!("sqs-bridge:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
pub struct Args {
    /// The output of `aws lambda list-event-source-mappings` or `get-event-source-mapping`, as JSON or YAML
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The output of `aws lambda list-functions`, or of `get-function` for one or more functions. May be repeated
    #[arg(long, value_name = "FILE")]
    functions: Vec<PathBuf>,
    /// The namespace to write into each object
    #[arg(short, long)]
    namespace: Option<String>,
    /// Put every binding in this pool, so that they share one pod
    #[arg(long, value_parser = pool, value_name = "NAME")]
    pool: Option<String>,
    /// Write a kustomize folder that also runs the functions, in place of printing the bindings
    #[arg(long, requires = "functions", value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// The image of each function for which the export names none, such as registry.example.com/{function}:1
    #[arg(long, requires = "out_dir", value_parser = image, value_name = "TEMPLATE")]
    image: Option<String>,
    /// The image of sqs-bridge, from which each function's pod copies `host`
    #[arg(long, requires = "out_dir", default_value = BRIDGE_IMAGE, value_parser = image, value_name = "IMAGE")]
    bridge_image: String,
    /// Overwrite the files in DIR that differ
    #[arg(long, requires = "out_dir")]
    force: bool,
}

fn pool(name: &str) -> Result<String, String> {
    settings::pool_name(name).map_err(|invalid| invalid.problem)
}

fn image(template: &str) -> Result<String, &'static str> {
    let name = template.replace("{function}", "f");
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)) {
        return Err("is not an image's name; the only placeholder is {function}");
    }
    Ok(template.into())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.namespace.as_deref().map(manifest::check_namespace).transpose().context("--namespace")?;
    let mut functions = Functions::default();
    for file in &args.functions {
        let added = documents::read(file).and_then(|documents| functions.add(&documents));
        added.with_context(|| file.display().to_string())?;
    }
    let options = Options { namespace: args.namespace.as_deref(), pool: args.pool.as_deref() };
    let given = (!args.functions.is_empty()).then_some(&functions);
    let verdicts = documents::read(&args.file).and_then(|documents| import::convert(&documents, given, &options));
    let mut verdicts = verdicts.with_context(|| args.file.display().to_string())?;

    if let Some(directory) = &args.out_dir {
        let images = Images { template: args.image.as_deref(), bridge: &args.bridge_image };
        let folder = folder::lay_out(&mut verdicts, &functions, &images, &options)?;
        write_files(directory, &folder.files, args.force)?;
        let imported = report(&verdicts, false);
        eprintln!(
            "imported {imported}, suspended. {} says what is left to do:",
            directory.join(SUMMARY_FILE).display()
        );
        folder.summary.overview().for_each(|line| eprintln!("  - {}", printable(&line, LINE_WIDTH)));
    } else {
        print_bindings(&verdicts)?;
        let imported = report(&verdicts, true);
        if given.is_none() && imported > 0 {
            eprintln!("every target.timeout is the default, 30s; pass --functions FILE to carry the timeouts over");
        }
        eprintln!("imported {imported}, suspended; for each, disable the mapping and then set spec.suspend to false");
    }
    let refused = verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Refused(_))).count();
    ensure!(refused == 0, "{refused} of the SQS mappings could not be imported; the lines above say why");
    Ok(())
}

fn print_bindings(verdicts: &[(String, Verdict)]) -> anyhow::Result<()> {
    let mut manifests = String::new();
    for (_, verdict) in verdicts {
        if let Verdict::Imported(imported) = verdict {
            manifests += &imported.to_yaml()?;
        }
    }
    print(&manifests)
}

/// Tells of each mapping that was not imported, and gives the number of those that were.
fn report(verdicts: &[(String, Verdict)], with_notes: bool) -> usize {
    let (mut lines, mut count) = (String::new(), 0);
    for (subject, verdict) in verdicts {
        let mut say = |line: &str| lines += &(printable(&format!("{subject}: {line}"), LINE_WIDTH) + "\n");
        match verdict {
            Verdict::Imported(imported) => {
                imported.notes.iter().filter(|_| with_notes).for_each(|note| say(note));
                count += 1;
            }
            Verdict::OtherSource => say("skipped, as its source is not SQS"),
            Verdict::Refused(why) => say(&format!("not imported: {why}")),
        }
    }
    eprint!("{lines}");
    count
}

/// Somebody may have edited a file that is there, so nothing is written if one differs, unless `may_overwrite`.
fn write_files(directory: &Path, files: &[File], may_overwrite: bool) -> anyhow::Result<()> {
    let mut to_write = Vec::new();
    for file in files {
        let path = directory.join(&file.path);
        match fs::read(&path) {
            Ok(present) if present == file.text.as_bytes() => continue,
            Ok(_) if !may_overwrite => bail!(
                "{} differs from what would be written, so nothing was; pass --force to overwrite, or name another folder",
                path.display()
            ),
            Err(error) if error.kind() != ErrorKind::NotFound => bail!("cannot read {}: {error}", path.display()),
            _ => to_write.push((path, file)),
        }
    }
    to_write
        .iter()
        .try_for_each(|(path, file)| write_file(path, file).with_context(|| format!("cannot write {}", path.display())))
}

fn write_file(path: &Path, file: &File) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut output = fs::File::create(path)?;
    #[cfg(unix)]
    if file.is_secret {
        output.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    output.write_all(file.text.as_bytes())
}
