//! `sqs-bridge dlq`

mod locate;
mod show;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use self::locate::Located;
use self::show::Summary;
use super::terminal::json_line;
use super::{Output, print, signals};
use crate::api::spec::QueueRef;
use crate::dlq::{Decision, Letter, MAX_KEPT, Route, Selection, Stay, Sweep, Tally};
use crate::filter::{Filter, Filters};
use crate::queue::QueueAddress;
use crate::target::Source;

const PEEK_LIMIT: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count dead letters by their reason
    Summary(Args),
    /// Show dead letters, and leave them where they are
    #[command(mut_arg("limit", |limit| limit.help("At most this many letters [default: 10]")))]
    Peek(Args),
    /// Send dead letters back to the queue that they came from
    Redrive(RedriveArgs),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: locate::Args,
    /// Only the letter with this id, or with this id in its source queue, as the log shows it; may be repeated
    #[arg(long = "message-id", value_parser = NonEmptyStringValueParser::new(), value_name = "ID", help_heading = "Selection")]
    message_ids: Vec<String>,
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
        Command::Peek(args) => {
            // A limit also slows the search, as no more letters are asked for than may be shown.
            let limit = args.limit.or(NonZeroUsize::new(PEEK_LIMIT).filter(|_| args.message_ids.is_empty()));
            peek(&Args { limit, ..args }).await
        }
        Command::Redrive(args) => redrive(&args).await,
    }
}

async fn summary(args: &Args) -> Result<()> {
    let mut summary = Summary::default();
    let read = |letter: &Letter| {
        summary.add(letter);
        Decision::Read
    };
    let pass = sweep(args, args.place.locate().await?, (None, None), true, read).await?;
    print(&if args.output == Output::Json { json_line(&summary.json()) } else { summary.text() })?;
    eprint!("{}", summary.advice());
    conclude(pass)
}

async fn peek(args: &Args) -> Result<()> {
    let mut printed = Ok(());
    let read = |letter: &Letter| {
        let text =
            if args.output == Output::Json { json_line(&show::letter_json(letter)) } else { show::letter_text(letter) };
        printed = std::mem::replace(&mut printed, Ok(())).and_then(|()| print(&text));
        Decision::Read
    };
    let pass = sweep(args, args.place.locate().await?, (None, None), false, read).await?;
    printed.and_then(|()| conclude(pass))
}

async fn redrive(RedriveArgs { common: args, to, rate, dry_run }: &RedriveArgs) -> Result<()> {
    let located = args.place.locate().await?;
    let dead_letters = located.address.clone();
    ensure!(
        !dead_letters.is_fifo() || !args.selection(&located).has_gaps(),
        "--code, --filter and --newer-than could move a FIFO letter past an earlier one of its group; \
         use --older-than or --limit, or redrive all"
    );
    let fallback = to.as_ref().map(|to| dead_letters.neighbour(&QueueRef::of(to)));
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
    let pass = sweep(args, located, (rate.filter(|_| !dry_run), route.fallback.clone()), true, decide).await?;
    let Pass { tally, unread, is_fifo, .. } = &pass;
    let (verb, moves) = match (dry_run, unread) {
        (true, 0) => ("would move", &planned),
        (true, _) => ("would move at least", &planned),
        (false, _) => ("moved", &tally.moved),
    };
    print(&match args.output {
        Output::Json => {
            json_line(&json!({"dryRun": dry_run, "moved": moves, "stayed": tally.stayed, "unread": unread}))
        }
        Output::Text if moves.is_empty() => format!("{verb} 0\n"),
        Output::Text => moves.iter().map(|(queue, count)| format!("{verb} {count} to {queue}\n")).collect(),
    })?;
    let is_blocked = *is_fifo && !dry_run && *unread > 0 && tally.stayed.contains_key(&Stay::OtherQueue);
    let is_behind = !args.message_ids.is_empty() && tally.stayed.contains_key(&Stay::BehindAnother);
    conclude(pass)?;
    ensure!(!is_behind, "a FIFO letter cannot pass an earlier one of its group; name those too, or redrive all");
    ensure!(
        !is_blocked,
        "other queues' letters may hide some of this binding's; redrive by the dead-letter queue's URL"
    );
    Ok(())
}

impl Args {
    fn selection(&self, located: &Located) -> Selection {
        Selection {
            started: located.now,
            source_arn: located.source.clone().map(|(_, arn)| arn),
            message_ids: self.message_ids.clone(),
            codes: self.codes.clone(),
            older_than: self.older_than,
            newer_than: self.newer_than,
            filters: Filters::new(&self.filters),
        }
    }
}

struct Pass {
    tally: Tally,
    /// How many letters were not read, by SQS's estimate.
    unread: u64,
    is_fifo: bool,
    was_interrupted: bool,
    /// The ids that were asked for and not seen.
    missing: Vec<String>,
}

/// `decide` is asked about the selected letters.
async fn sweep(
    args: &Args,
    located: Located,
    (rate, fallback): (Option<NonZeroUsize>, Option<QueueAddress>),
    shows_progress: bool,
    mut decide: impl FnMut(&Letter) -> Decision,
) -> Result<Pass> {
    let selection = args.selection(&located);
    let Located { queue, address, info, .. } = located;
    let progress = if shows_progress { ProgressBar::new(info.visible) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} read, {eta} left")?);
    let source = Source { arn: info.arn, region: address.region.clone(), windowed: false };
    let mut missing = args.message_ids.clone();
    let (is_fifo, limit) = (address.is_fifo(), args.limit.map(usize::from));
    let sweep = Sweep { queue, is_fifo, limit, rate: rate.map(usize::from), fallback };
    let (tally, was_interrupted) = signals::supervise(async |interrupt| {
        let stop = interrupt.child_token();
        let judge = |letter: &Letter| {
            progress.inc(1);
            if let Err(cause) = selection.check(letter, &source) {
                return Decision::Stay(cause);
            }
            missing.retain(|id| !letter.ids().contains(&id.as_str()));
            if missing.is_empty() && !args.message_ids.is_empty() {
                stop.cancel();
            }
            decide(letter)
        };
        Ok((sweep.run(judge, &stop).await, interrupt.is_cancelled()))
    })
    .await?;
    progress.finish_and_clear();

    let has_all = Some(tally.chosen) == limit || (missing.is_empty() && !args.message_ids.is_empty());
    let is_cut_short = !has_all && tally.problem.is_none();
    let unread = (info.visible + info.not_visible).saturating_sub(tally.seen as u64) * u64::from(is_cut_short);
    if tally.seen == 0 && unread == 0 && tally.problem.is_none() {
        eprintln!("{} is empty", address.name);
    }
    missing.retain(|_| !has_all);
    Ok(Pass { tally, unread, is_fifo, was_interrupted, missing })
}

fn conclude(Pass { tally, unread, is_fifo, was_interrupted, missing }: Pass) -> Result<()> {
    eprint!("{}", show::stayed(&tally));
    let why = match () {
        () if was_interrupted => "as the command was interrupted".into(),
        () if tally.seen - tally.moved.values().sum::<usize>() >= MAX_KEPT => {
            format!("as at most {MAX_KEPT} can be set aside")
        }
        () if is_fifo => "as a FIFO queue shows none behind a letter that stays in its group".into(),
        () => "as another reader has them, or had them a moment ago".into(),
    };
    if unread > 0 {
        eprintln!("about {unread} letters were not read, {why}");
    }
    tally.problem.map_or(Ok(()), Err)?;
    ensure!(
        tally.undeleted == 0,
        "{} letters were sent but not deleted; another run would send them again",
        tally.undeleted
    );
    ensure!(
        !tally.stayed.contains_key(&Stay::SendFailed),
        "SQS refused some letters again and again; run again, and if they stay, check the destination's size limit and KMS key"
    );
    ensure!(!was_interrupted, "interrupted; it is safe to run again");
    ensure!(
        missing.is_empty(),
        "no selected letter has the id {}; search the pollers' log for it, as it may still be tried or be done",
        missing.join(" or ")
    );
    Ok(())
}
