//! The bridge beside its peers, in conditions that differ in one way or another from the easy one.
//!
//! The bridge is told only the batch size, the timeout and the most calls at once. The peers that
//! overlap their work also need a number of receivers. Each runs with one number for all cases, and
//! with a number worked out for the case from what it will be like.

use std::time::Duration;

use anyhow::Result;
use sqs_bridge::emulator::Behaviour;

use crate::process::{Peer, Settings};
use crate::rig::{Noise, Rig, Work, json_body};
use crate::throughput::{Args, Figures, measure};

/// Enough for the first case, twice over.
const RECEIVERS_FOR_ALL: usize = 20;

const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(4);

struct Case {
    name: &'static str,
    work: Work,
    batch_size: usize,
    concurrency: usize,
    timeout: Option<Duration>,
}

fn cases() -> Vec<Case> {
    let millis = Duration::from_millis;
    let case = |name, work, batch_size, concurrency| Case { name, work, batch_size, concurrency, timeout: None };
    let usual = Work::default;
    let taking = |milliseconds| Work { function: millis(milliseconds), ..usual() };
    let short = Behaviour { fill: 1..=4, ..usual().queue };
    let distant = Behaviour { round_trip: millis(100), ..usual().queue };
    let unkind = Behaviour { round_trip: millis(60), slow_share: 0.05, ..Behaviour::REALISTIC };
    vec![
        case("20 ms calls, 10 at once", usual(), 10, 10),
        case("The same, batch 1", usual(), 1, 10),
        case("Receives of 1 to 4; 100 ms calls, 50 at once", Work { queue: short, ..taking(100) }, 10, 50),
        case("SQS 100 ms away; 20 ms calls, 200 at once", Work { queue: distant, ..usual() }, 10, 200),
        case(
            "Short, slow and unordered receives; 50 ms calls, 40 at once",
            Work { queue: unkind, ..taking(50) },
            10,
            40,
        ),
        case(
            "One call in ten gets a 503; 200 ms, batch 1, 100 at once",
            Work { noise: Noise::Refusals(0.1), ..taking(200) },
            1,
            100,
        ),
        case("One call in ten gets a 500; 50 ms, 20 at once", Work { noise: Noise::Errors(0.1), ..taking(50) }, 10, 20),
        Case {
            timeout: Some(millis(2000)),
            ..case(
                "One call in twenty hangs for 2 s; 200 ms, batch 1, 50 at once",
                Work { noise: Noise::Hangs(0.05), ..taking(200) },
                1,
                50,
            )
        },
        case("Calls vary a hundredfold around 100 ms, 50 at once", Work { varies: true, ..taking(100) }, 10, 50),
        case("8 workers that queue; 50 ms, 50 at once", Work { workers: 8, ..taking(50) }, 10, 50),
        case(
            "8 workers that refuse; 50 ms, 50 at once",
            Work { workers: 8, refuses_when_busy: true, ..taking(50) },
            10,
            50,
        ),
        case("100 KB bodies; 20 ms, 10 at once", Work::with_body(json_body(100 << 10)), 10, 10),
        case("No waiting, 10 at once", Work::flat_out(json_body(1024)), 10, 10),
        case("No waiting, batch 1", Work::flat_out(json_body(1024)), 1, 10),
    ]
}

impl Case {
    fn calls_at_once(&self) -> usize {
        self.concurrency.min(self.work.workers)
    }

    /// The receives that the function's top speed needs, but no more than one core can serve.
    fn receivers_needed(&self) -> usize {
        let rate = (self.calls_at_once() * self.batch_size) as f64 / self.work.function.as_secs_f64();
        let queue = &self.work.queue;
        (rate.min(40_000.0) * queue.mean_round_trip().as_secs_f64().max(0.001) / queue.mean_fill()).ceil() as usize
    }

    async fn run(&self, peer: Peer, concurrency: usize, receivers: usize) -> Result<Figures> {
        let rig = Rig::start(self.work.clone()).await?;
        let settings = Settings { batch_size: self.batch_size, concurrency, receivers, timeout: self.timeout };
        let consumer = peer.start(&rig, settings).await?;
        // Few calls hang, so it takes longer until their share evens out.
        let measured = MEASURED.max(self.timeout.unwrap_or_default() * 6);
        let figures = measure(&rig, &consumer, WARM_UP, measured).await?;
        eprintln!("{:<62} {:<16} {concurrency:>4} calls {receivers:>4} receivers {figures}", self.name, peer.name());
        Ok(figures)
    }

    /// The best of the untuned run and some around the receivers that are needed, with a call for each worker.
    async fn run_tuned(&self, peer: Peer, untuned: Figures) -> Result<Figures> {
        let (needed, mut best) = (self.receivers_needed(), untuned);
        let mut choices = vec![needed * 3 / 2 + 1];
        // So many can be more than the peer's core serves well.
        if needed > 2 * RECEIVERS_FOR_ALL {
            choices.extend([needed * 2 / 3, needed / 5].into_iter().filter(|fewer| *fewer > 2 * RECEIVERS_FOR_ALL));
        }
        for receivers in choices {
            let figures = self.run(peer, self.calls_at_once(), receivers).await?;
            if figures.per_second > best.per_second {
                best = figures;
            }
        }
        Ok(best)
    }
}

/// Prints the table in Markdown, and every single run on stderr.
pub async fn run(args: &Args) -> Result<()> {
    let mut table = "| Case | sqs-bridge | Rust, tuned | squiss-ts, tuned | To the best | Rust | squiss-ts | Plain loop | sqs-consumer |\n".to_owned();
    table += "|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";
    for case in cases().into_iter().filter(|case| args.selects(case.name)) {
        let bridge = case.run(Peer::Bridge, case.concurrency, 0).await?;
        let (mut tuned, mut untuned) = (Vec::new(), Vec::new());
        for peer in [Peer::PrefetchingLoop, Peer::Squiss] {
            let figures = case.run(peer, case.concurrency, RECEIVERS_FOR_ALL).await?;
            tuned.push(case.run_tuned(peer, figures).await?);
            untuned.push(figures);
        }
        for peer in [Peer::PlainLoop, Peer::SqsConsumer] {
            untuned.push(case.run(peer, case.concurrency, 0).await?);
        }
        let best = tuned.iter().chain(&untuned).map(|figures| figures.per_second).fold(0.0, f64::max);
        let cells = |all: &[Figures]| {
            all.iter().map(|one| format!(" {:.0} ({:.2}) |", one.per_second, one.sqs_calls)).collect::<String>()
        };
        let ratio = bridge.per_second / best;
        table += &format!("| {} |{}{} {ratio:.2}× |{}\n", case.name, cells(&[bridge]), cells(&tuned), cells(&untuned));
    }
    print!("{table}");
    Ok(())
}
