//! Sweeps of a dead-letter queue, under faults and beside a running binding.

use std::collections::HashSet;

use serde_json::json;
use sqs_bridge::dlq::{Decision, Letter, Stay, Sweep, Tally};
use sqs_bridge::queue::{Operation, Queue, QueueAddress};
use sqs_bridge::report::Reason;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::function::permanent;
use crate::network::{Fault, Network};
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, names, seconds};

struct Redrive {
    world: World,
    source: QueueAddress,
    sweep: Sweep<Network>,
}

impl Redrive {
    /// A binding has dead-lettered these bodies.
    async fn of(settings: QueueSettings, bodies: impl IntoIterator<Item = String>) -> Self {
        let world = World::new(&QueueSettings { max_receives: Some(5), ..settings });
        world.send(bodies);
        let source = world.settings(json!({})).queue;
        let queue = world.network.sibling(&source.neighbour_by_arn(&world.dead_letters.arn()).unwrap()).unwrap();
        let redrive = Self {
            world,
            source,
            sweep: Sweep { fallback: None, queue, is_fifo: settings.fifo, limit: None, rate: None },
        };
        redrive.fail_all().await;
        redrive
    }

    async fn fail_all(&self) {
        self.world.function.script(|call| (millis(1), call.failing_as(&permanent("no"), |_| true)));
        let pod = self.world.start(json!({}));
        self.world.empties_within(seconds(100)).await;
        pod.terminate().await;
    }

    async fn run(&self, is_chosen: impl Fn(&str) -> bool) -> Tally {
        let decide = |letter: &Letter| match is_chosen(&letter.message.body.text()) {
            true => Decision::Move(self.source.clone()),
            false => Decision::Stay(Stay::NotSelected),
        };
        self.sweep.run(decide, &CancellationToken::new()).await
    }
}

fn numbers(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("{}{n:04}", ['A', 'B', 'C'][n % 3]))
}

#[tokio::test(start_paused = true)]
async fn a_slow_sweep_keeps_its_rate_and_limit_and_leaves_the_rest_visible() {
    let mut redrive = Redrive::of(STANDARD, numbers(3000)).await;
    (redrive.sweep.rate, redrive.sweep.limit) = (Some(3), Some(700));
    let start = Instant::now();
    let tally = redrive.run(|name| name.starts_with('A')).await;
    assert!((seconds(233)..seconds(270)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!((tally.moved["q"], redrive.world.dead_letters.counts()), (700, [2300, 0, 0]));
    assert!(redrive.world.dead_letters.contents().iter().all(|(_, receives)| *receives <= 1));
    assert!(redrive.world.queue.contents().iter().all(|(message, _)| message.message_attributes.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn fifo_letters_make_the_round_twice_in_five_minutes_in_order_with_equal_bodies() {
    let bodies: Vec<_> = numbers(45).chain(["A9".into(), "A9".into()]).collect();
    let (start, redrive) = (Instant::now(), Redrive::of(FIFO, bodies.clone()).await);
    for _ in 0..2 {
        redrive.run(|_| true).await;
        redrive.fail_all().await;
        let letters = redrive.world.dead_letters.contents();
        assert!(letters.iter().all(|(letter, _)| letter.group() == Some(&letter.body.text()[..1])));
        let by_group = |mut names: Vec<String>| {
            names.sort_by_key(|name| name.as_bytes()[0]);
            names
        };
        assert_eq!(by_group(names(&redrive.world.dead_letters)), by_group(bodies.clone()));
    }
    assert!(start.elapsed() < seconds(300));
}

#[tokio::test(start_paused = true)]
async fn faults_and_kills_lose_no_letter_and_keep_fifo_order() {
    for seed in 0..40 {
        let is_fifo = seed % 2 == 0;
        let redrive = Redrive::of(if is_fifo { FIFO } else { STANDARD }, numbers(120)).await;
        let (mut rng, world) = (fastrand::Rng::with_seed(seed), &redrive.world);
        let mut faults = rng.fork();
        world.network.set_faults(move |operation| {
            let own =
                if operation == Operation::Receive && !is_fifo { Fault::Duplicate } else { Fault::FailEntries(1) };
            let all = [Fault::Error(Reason::Throttled), Fault::Error(Reason::AccessDenied), Fault::LostReply, own, own];
            all.get(faults.usize(..40)).copied()
        });
        for _ in 0..5 {
            drop(timeout(millis(rng.u64(..400)), redrive.run(|_| true)).await);
            tokio::time::sleep(seconds(31)).await;
        }
        world.network.set_faults(|_| None);
        redrive.run(|_| true).await;

        let mut arrived = names(&world.queue);
        assert_eq!(arrived.iter().cloned().collect::<HashSet<_>>(), numbers(120).collect(), "seed {seed}");
        arrived.sort_by_key(|name| name.as_bytes()[0]);
        assert!(!is_fifo || (arrived.is_sorted() && arrived.len() == 120), "seed {seed}: {arrived:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn entries_that_fail_now_and_then_are_retried() {
    for settings in [FIFO, STANDARD] {
        let redrive = Redrive::of(settings, numbers(1000)).await;
        let mut rng = fastrand::Rng::with_seed(1);
        redrive.world.network.set_faults(move |_| (rng.f64() < 0.1).then_some(Fault::FailEntries(1)));
        let tally = redrive.run(|_| true).await;
        assert_eq!((tally.moved[&redrive.source.name], redrive.world.dead_letters.counts()), (1000, [0; 3]));
    }
}
