//! Work gets done: in random worlds, the poller's throughput is compared with what is possible there.
//!
//! `SEED=7` runs one world again with a timeline, and `SEEDS=2000` runs more of them. `--nocapture` shows the distribution.

mod case;
mod model;

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use sqs_bridge::queue::MAX_BATCH;
use sqs_bridge::report::Report;
use sqs_bridge::telemetry::logs;
use tokio::time::{Instant, sleep, sleep_until};

use self::case::{Capacity, Case, Change, Groups, Traffic};
use self::model::{Model, Taken};
use crate::world::{Pod, QueueSettings, STANDARD, World, millis, on_paused_time, seconds, seeds};

#[derive(Debug)]
struct Score {
    /// The share of what is possible that was done, after the ramp.
    efficiency: f64,
    /// The same, just after the time that a recovery may take.
    recovered: Option<f64>,
    own_timeouts: usize,
    most_held: usize,
    /// Messages that succeeded and were not deleted.
    undeleted: usize,
}

#[test]
fn the_function_is_kept_busy_and_not_swamped_in_every_world() {
    let _log = std::env::var("RUST_LOG").map(|filter| logs::init(logs::Format::Text, &filter).unwrap());
    let (seeds, scores) = (Mutex::new(seeds(80)), Mutex::new(Vec::new()));
    let next_case = || seeds.lock().next().map(Case::draw);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(case) = next_case() {
                    let score = on_paused_time(run(&case));
                    scores.lock().push((score, case));
                }
            });
        }
    });
    let mut scores = scores.into_inner();
    scores.sort_by(|(one, _), (other, _)| one.efficiency.total_cmp(&other.efficiency));
    let count =
        |holds: &dyn Fn(&Score, &Case) -> bool| scores.iter().filter(|(score, case)| holds(score, case)).count();

    println!("{} worlds", scores.len());
    for least in [0.99, 0.95, 0.9, 0.75] {
        println!("at least {least} of what is possible: {}", count(&|score, _| score.efficiency >= least));
    }
    println!("with a spell to recover from: {}", count(&|score, _| score.recovered.is_some()));
    for (score, case) in scores.iter().take(5) {
        println!("among the worst: {score:.3?} {case:?}");
    }
    let broken = |what: &str, holds: &dyn Fn(&Score, &Case) -> bool| {
        let worlds = scores.iter().filter(|(score, case)| holds(score, case));
        worlds.inspect(|(score, case)| println!("{what}: {score:.3?} {case:?}")).count()
    };
    let below_90 = broken("below 90%", &|score, _| score.efficiency < 0.9);
    let never = [
        broken("below 75%", &|score, _| score.efficiency < 0.75),
        broken("timeouts from our own load", &|score, _| score.own_timeouts > 0),
        broken("too many held", &|score, case| score.most_held > case.most_held()),
        broken("slow to recover", &|score, _| score.recovered.is_some_and(|share| share < 0.9)),
        broken("not deleted", &|score, _| score.undeleted > 0),
    ];
    assert!(below_90 <= scores.len() / 100 && never == [0; 5], "{below_90} below 90%; other faults: {never:?}");
}

async fn run(case: &Case) -> Score {
    let world = World::new(&QueueSettings { fifo: case.groups != Groups::Standard, ..STANDARD });
    let world = world.behaving(case.queue.clone());
    let idle = if let Traffic::BurstAfter(idle) = case.traffic { idle + case.call_time * 5 } else { Duration::ZERO };
    let start = Instant::now() + idle;
    let ramped = start + case.ramp();
    let spell = ramped..ramped + case.spell();
    let model = Model::new(case, spell.clone());
    let window = || {
        let settled = model.recovers_at() + case.time_to_settle();
        settled..settled + case.window()
    };

    let pod = world.start_calling(model.clone(), case.spec());
    let mut sender = Sender { world: &world, case, sent: 0 };
    if !idle.is_zero() {
        sender.send(3 * case.batch_size);
    }
    sleep_until(start).await;
    let (mut most_held, mut next_line) = (0, start);
    while Instant::now() < window().end {
        sender.top_up(start.elapsed());
        // Failed messages are held on purpose, with their FIFO followers, and were not received ahead.
        let failed =
            pod.metrics.held_failures.get() as usize * if case.groups == Groups::Standard { 1 } else { MAX_BATCH };
        most_held = most_held.max(pod.report().held_messages.saturating_sub(failed));
        if std::env::var_os("SEED").is_some() && Instant::now() >= next_line {
            next_line += (window().end - start) / 100;
            print_line(&pod, start.elapsed(), window().contains(&Instant::now()));
        }
        sleep(sender.pause()).await;
    }
    pod.terminate().await;

    let (window, taken) = (window(), model.take_calls());
    let settled = window.start;
    let succeeded: usize = taken.iter().filter(|call| call.succeeds).map(|call| call.messages).sum();
    let first_reply = taken.iter().map(|call| call.served.end).min().unwrap_or(start);
    // A call that was open when the function changed, or began before that could show, was not ours to save.
    let is_excused =
        |call: &Taken| case.change != Change::None && call.served.end > spell.start && call.arrived < settled;
    let is_own_timeout = |call: &&Taken| call.is_late && call.arrived > first_reply && !is_excused(call);
    let soon_after = settled..settled + seconds(2).max(case.call_time * 3);
    Score {
        efficiency: efficiency(case, &taken, &window),
        recovered: (!spell.is_empty()).then(|| efficiency(case, &taken, &soon_after)),
        own_timeouts: taken.iter().filter(is_own_timeout).count(),
        most_held,
        // On FIFO, the followers of a failed message are kept although they succeeded.
        undeleted: if taken.iter().all(|call| call.succeeds) {
            succeeded + world.depth() as usize - sender.sent
        } else {
            0
        },
    }
}

fn print_line(pod: &Pod<Model>, elapsed: Duration, is_measured: bool) {
    let (report, metrics) = (pod.report(), &pod.metrics);
    let (slots, invoked, failed) = (metrics.slots.get(), metrics.invoked.get(), metrics.failures());
    let Report { open_calls, held_messages, limited_by, .. } = report;
    let mark = if is_measured { '*' } else { ' ' };
    println!(
        "{mark}{elapsed:>8.1?} {open_calls} of {slots} open, {held_messages} held, {invoked} sent, {failed} failed, {limited_by:?}"
    );
}

/// Where slots are the limit, a long call counts for more than a short one, so that luck in the
/// durations neither helps nor harms. A call that we let time out counts for nothing.
fn efficiency(case: &Case, taken: &[Taken], window: &Range<Instant>) -> f64 {
    let slot_seconds = case.slot_seconds();
    let counts_messages =
        matches!(case.traffic, Traffic::Steady(_)) || matches!(case.capacity, Capacity::RateLimit { .. });
    let credit = |call: &Taken| {
        if counts_messages {
            return f64::from(window.contains(&call.served.start));
        }
        (call.served.end.min(window.end) - call.served.start.max(window.start)).as_secs_f64() / slot_seconds
    };
    let done: f64 = taken.iter().filter(|call| !call.is_late).map(|call| call.messages as f64 * credit(call)).sum();
    done / (case.possible() * (window.end - window.start).as_secs_f64())
}

struct Sender<'a> {
    world: &'a World,
    case: &'a Case,
    sent: usize,
}

impl Sender<'_> {
    fn pause(&self) -> Duration {
        match self.case.traffic {
            Traffic::Steady(_) => Duration::from_secs_f64(1.0 / self.case.possible()).clamp(millis(5), seconds(5)),
            _ => millis(100).max(self.case.call_time / 4),
        }
    }

    fn top_up(&mut self, elapsed: Duration) {
        let case = self.case;
        if matches!(case.traffic, Traffic::Steady(_)) {
            return self.send(((case.possible() * elapsed.as_secs_f64()) as usize).saturating_sub(self.sent));
        }
        let [visible, in_flight, _] = self.world.queue.counts().map(|count| count as usize);
        // On FIFO, each message in flight can have the rest of its group waiting behind it.
        let blocked = match case.groups {
            Groups::Standard => 0,
            Groups::Every(size) => in_flight * (size - 1),
            Groups::Only(groups) => 150 * groups,
        };
        self.send((case.most_held() + blocked).saturating_sub(visible));
    }

    fn send(&mut self, count: usize) {
        for number in self.sent..self.sent + count {
            let group = match self.case.groups {
                Groups::Standard => 0,
                Groups::Every(size) => number / size,
                Groups::Only(groups) => number % groups,
            };
            self.world.send_in_group(group, "m");
        }
        self.sent += count;
    }
}
