//! `sqs-bridge plan`: Lambda's formulas, term by term.

use std::time::Duration;

use serde_json::json;

use super::{Output, print};
use crate::scaling::{Terms, Workload};

const MOST_MINIMUM: u64 = 200;
const MOST_MAXIMUM: u64 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The most events a second
    #[arg(long, value_parser = |text: &str| positive(text, 1e9), value_name = "N")]
    peak_eps: f64,
    /// The mean size of a message, up to 1024
    #[arg(long, value_parser = |text: &str| positive(text, 1024.0), value_name = "N")]
    event_size_kb: f64,
    /// How long one call takes, such as 100ms or 2s
    #[arg(long, value_parser = call_duration)]
    duration: Duration,
    /// Messages in a call
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=10_000), value_name = "N")]
    batch_size: u16,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

fn positive(text: &str, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| *number > 0.0 && *number <= most);
    number.ok_or_else(|| format!("must be a number above 0 and up to {most}"))
}

fn call_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero());
    duration.ok_or("must be a duration above zero, such as 100ms or 2s")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (event_kb, call_seconds, batch_size) = (args.event_size_kb, args.duration.as_secs_f64(), args.batch_size);
    let workload = Workload { event_kb, call_seconds, batch_size: batch_size.into() };
    let (published, unrounded) = (workload.published(), workload.unrounded(batch_size.into()));
    let (required, needed) = (published.pollers_for(args.peak_eps), unrounded.pollers_for(args.peak_eps));
    let (minimum, maximum) = (needed.min(MOST_MINIMUM), needed.saturating_mul(2).min(MOST_MAXIMUM));
    if needed > MOST_MAXIMUM {
        eprintln!("warning: a binding has at most {MOST_MAXIMUM} pollers; use larger batches, or several queues");
    }
    if args.output == Output::Json {
        let figures = |terms: Terms| {
            let each = json!({"size": number(terms.size), "duration": number(terms.duration), "polling": number(terms.polling)});
            json!({"epsPerPoller": number(terms.eps_per_poller()), "requiredPollers": terms.pollers_for(args.peak_eps), "terms": each})
        };
        let mut plan = figures(published);
        plan["unrounded"] = figures(unrounded);
        plan["scaling"] = json!({"minimumPollers": minimum, "maximumPollers": maximum});
        return print(&format!("{plan:#}\n"));
    }

    let (eps, peak) = (published.eps_per_poller(), args.peak_eps);
    let mut text = "One poller's events a second are the least of:\n".to_owned();
    for (name, formula, value) in [
        ("size", format!("ceil(1024 / {event_kb} KB)"), published.size),
        ("duration", format!("ceil(10 / {call_seconds} s) x {batch_size}"), published.duration),
        ("polling", format!("min(100, 10 x {batch_size})"), published.polling),
    ] {
        text += &format!("  {name:<9} {formula:<28} {value:>7}{}\n", if value == eps { "  <- binds" } else { "" });
    }
    text += &format!("\nRequired pollers: ceil({peak} / {eps}) = {required}\n");
    if needed != required {
        text += &format!(
            "Lambda's rounding overstates a function this slow. A poller really handles {:.3} events a second,\n\
             so the autoscaler will ask for {needed} pollers.\n",
            unrounded.eps_per_poller()
        );
    }
    print(&format!(
        "{text}\nscaling:\n  minimumPollers: {minimum}  # holds the peak ready; lower it if the function scales up first\n  \
         maximumPollers: {maximum}  # room to drain a backlog at the peak\n"
    ))
}

/// A whole number is written with no fraction.
fn number(value: f64) -> serde_json::Value {
    if value.fract() == 0.0 { json!(value as u64) } else { json!(value) }
}
