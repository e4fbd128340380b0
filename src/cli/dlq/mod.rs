//! `sqs-bridge dlq`

mod locate;
mod show;

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::locate::Located;
use self::show::Summary;
use super::terminal::json_line;
use super::{Output, print, signals};
use crate::dlq::{Decision, Letter, MAX_KEPT, Route, Selection, Stay, Sweep, Tally};
use crate::filter::Filter;
use crate::target::Source;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count dead letters by their reason
    Summary(Args),
    /// Show dead letters, and leave them where they are
    #[command(mut_arg("limit", |limit| limit.default_value("10")))]
    Peek(Args),
    /// Send dead letters back to the queue that they came from
    Redrive(RedriveArgs),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: locate::Args,
    /// Only letters with this code, as `summary` shows it; may be repeated
    #[arg(long = "code", value_name = "CODE", help_heading = "Selection")]
    codes: Vec<String>,
    /// Only letters sent longer ago than this, such as 2h
    #[arg(long, value_parser = humantime::parse_duration, value_name = "AGE", help_heading = "Selection")]
    older_than: Option<Duration>,
    /// Only letters sent since then
    #[arg(long, value_parser = humantime::parse_duration, value_name = "AGE", help_heading = "Selection")]
    newer_than: Option<Duration>,
    /// Only letters that match a pattern like those of spec.filters; may be repeated
    #[arg(long = "filter", value_parser = Filter::parse, value_name = "PATTERN", help_heading = "Selection")]
    filters: Vec<Filter>,
    /// At most this many letters
    #[arg(long, value_name = "N", help_heading = "Selection")]
    limit: Option<NonZeroUsize>,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
pub struct RedriveArgs {
    #[command(flatten)]
    common: Args,
    /// The URL or ARN of the queue for letters that name no source
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,
    /// At most this many letters a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroUsize>,
    /// Count what would move, and move nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Summary(args) => summary(&args).await,
        Command::Peek(args) => peek(&args).await,
        Command::Redrive(args) => redrive(&args).await,
    }
}

async fn summary(args: &Args) -> Result<()> {
    let mut summary = Summary::default();
    let read = |letter: &Letter| {
        summary.add(letter);
        Decision::Read
    };
    let tally = sweep(args, args.place.locate().await?, None, true, read).await?;
    print(&if args.output == Output::Json { json_line(&summary.json()) } else { summary.text() })?;
    conclude(tally)
}

async fn peek(args: &Args) -> Result<()> {
    let mut printed = Ok(());
    let read = |letter: &Letter| {
        let text =
            if args.output == Output::Json { json_line(&show::letter_json(letter)) } else { show::letter_text(letter) };
        printed = std::mem::replace(&mut printed, Ok(())).and_then(|()| print(&text));
        Decision::Read
    };
    let tally = sweep(args, args.place.locate().await?, None, false, read).await?;
    printed.and_then(|()| conclude(tally))
}

async fn redrive(RedriveArgs { common: args, to, rate, dry_run }: &RedriveArgs) -> Result<()> {
    let located = args.place.locate().await?;
    let dead_letters = located.address.clone();
    ensure!(
        !dead_letters.is_fifo() || !args.selection(&located).has_gaps(),
        "--code, --filter and --newer-than could move a FIFO letter past an earlier one of its group; \
         use --older-than or --limit, or redrive all"
    );
    let fallback = to.as_ref().map(|to| dead_letters.neighbour(&locate::queue_ref(to)));
    let fallback = fallback.transpose().map_err(|invalid| anyhow!("--to {}", invalid.problem))?;
    if let Some(to) = &fallback {
        ensure!(!to.is_same_queue(&dead_letters), "--to is the dead-letter queue itself; name another");
        ensure!(
            to.is_fifo() == dead_letters.is_fifo(),
            "--to must be FIFO if the dead-letter queue is, and standard if not"
        );
    }
    let route = Route { dead_letters, source: located.source.clone().map(|(address, _)| address), fallback };

    let mut planned = std::collections::BTreeMap::<String, usize>::new();
    let decide = |letter: &Letter| match route.destination(letter) {
        Err(cause) => Decision::Stay(cause),
        Ok(destination) if *dry_run => {
            *planned.entry(destination.name).or_default() += 1;
            Decision::Read
        }
        Ok(destination) => Decision::Move(destination),
    };
    let tally = sweep(args, located, rate.filter(|_| !dry_run), true, decide).await?;
    let (verb, moves) = if *dry_run { ("would move", &planned) } else { ("moved", &tally.moved) };
    print(&match args.output {
        Output::Json => json_line(&json!({"dryRun": dry_run, "moved": moves, "stayed": tally.stayed})),
        Output::Text if moves.is_empty() => format!("{verb} 0\n"),
        Output::Text => moves.iter().map(|(queue, count)| format!("{verb} {count} to {queue}\n")).collect(),
    })?;
    conclude(tally)
}

impl Args {
    fn selection(&self, located: &Located) -> Selection {
        Selection {
            started: SystemTime::now(),
            source_arn: located.source.clone().map(|(_, arn)| arn),
            codes: self.codes.clone(),
            older_than: self.older_than,
            newer_than: self.newer_than,
            filters: self.filters.clone(),
        }
    }
}

/// `decide` is asked about the selected letters.
async fn sweep(
    args: &Args,
    located: Located,
    rate: Option<NonZeroUsize>,
    shows_progress: bool,
    mut decide: impl FnMut(&Letter) -> Decision,
) -> Result<Tally> {
    let selection = args.selection(&located);
    let Located { queue, address, info, .. } = located;
    if info.redrive.is_some() {
        eprintln!(
            "warning: {} has a redrive policy of its own, and reading a letter spends one of its tries",
            address.name
        );
    }
    let progress = if shows_progress { ProgressBar::new(info.visible) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} read, {eta} left")?);
    let source = Source { arn: info.arn, region: address.region.clone(), windowed: false };
    let judge = |letter: &Letter| {
        progress.inc(1);
        selection.check(letter, &source).map_or_else(Decision::Stay, |()| decide(letter))
    };
    let (is_fifo, limit) = (address.is_fifo(), args.limit.map(usize::from));
    let (sweep, stop) = (Sweep { queue, is_fifo, limit, rate: rate.map(usize::from) }, CancellationToken::new());
    let tally = signals::supervise(&stop, async { Ok(sweep.run(judge, &stop).await) }).await?;
    progress.finish_and_clear();

    let unread = (info.visible + info.not_visible).saturating_sub(tally.seen as u64);
    let why = match () {
        () if stop.is_cancelled() => "as the command was interrupted".into(),
        () if tally.seen - tally.moved.values().sum::<usize>() >= MAX_KEPT => {
            format!("as at most {MAX_KEPT} can be set aside")
        }
        () if is_fifo => "as a FIFO queue shows only the first letters of each group".into(),
        () => "as another reader has them, or had them a moment ago".into(),
    };
    if unread > 0 && Some(tally.chosen) != limit && tally.problem.is_none() {
        eprintln!("about {unread} letters were not read, {why}");
    } else if tally.seen == 0 && tally.problem.is_none() {
        eprintln!("{} is empty", address.name);
    }
    ensure!(!stop.is_cancelled(), "interrupted after {} letters; it is safe to run again", tally.seen);
    Ok(tally)
}

fn conclude(tally: Tally) -> Result<()> {
    eprint!("{}", show::stayed(&tally));
    tally.problem.map_or(Ok(()), Err)?;
    ensure!(
        tally.undeleted == 0,
        "{} letters were sent but not deleted; another run would send them again",
        tally.undeleted
    );
    ensure!(
        !tally.stayed.contains_key(&Stay::SendFailed),
        "not every letter was taken; check the destination's size limit, and run again"
    );
    Ok(())
}
