//! The last part of every world: a bad deploy or a run of poison, with no kill and no fault of SQS.
//!
//! What becomes of each message is known beforehand here, so no good one may be dead-lettered or held up.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use sqs_bridge::target::Outcome;
use tokio::time::{Instant, sleep};

use super::{SMALL_MEMORY, Simulation};
use crate::function::{Call, error, status};
use crate::world::{millis, names, pick, seconds, within};

const GOOD: usize = 160;

#[derive(Clone, Copy, Debug)]
enum Symptom {
    Error,
    PermanentStatus,
    Listed,
    Hang,
}

impl Symptom {
    fn reply(self, call: &Call, fails: impl FnMut(&str) -> bool) -> (Duration, Outcome) {
        match self {
            Self::Error => (millis(20), error()),
            Self::PermanentStatus => (millis(20), status(422)),
            Self::Listed => (millis(20), call.failing(fails)),
            Self::Hang => (seconds(60), error()),
        }
    }
}

/// Poison has FIFO groups of its own, which are capitals.
fn is_poison(name: &str) -> bool {
    name.starts_with(|group: char| group.is_ascii_uppercase())
}

impl Simulation {
    pub(super) async fn go_through_an_incident(&mut self) {
        let (poison, deploy) = pick(&mut self.rng, &[(0, 1), (0, 1), (20, 0), (150, 0), (600, 0), (20, 1)]);
        let lasts = seconds(deploy * pick(&mut self.rng, &[5, 5, 20, 20, 60, 60, 60, 210, 210, 1800]));
        let symptoms = [Symptom::Error, Symptom::PermanentStatus, Symptom::Listed, Symptom::Hang];
        let (of_poison, of_deploy) = (pick(&mut self.rng, &symptoms[..3]), pick(&mut self.rng, &symptoms));
        let case = format!("{poison} poison ({of_poison:?}), a bad deploy of {lasts:?} ({of_deploy:?})");
        let case = format!("{case}, FIFO {}, {:?} receives, {}", self.is_fifo, self.max_receives, self.spec);
        self.send_in_groups('F'..='Z', poison);
        let good = self.send_in_groups('a'..='z', GOOD);
        self.script(of_poison, of_deploy, Instant::now() + lasts);

        // The checks visit every held message at every step.
        self.world.checks_invariants = lasts <= seconds(20) && poison <= 20;
        let pods: Vec<_> = (0..self.rng.usize(1..=2)).map(|_| self.world.start(self.spec.clone())).collect();
        let known_calls = self.world.function.calls().len();
        sleep(lasts).await;
        let settled = || {
            let calls = self.world.function.calls();
            let accepted = calls[known_calls..].iter().flat_map(Call::accepted).cloned();
            accepted
                .chain(names(&self.world.dead_letters))
                .filter(|name| good.contains(name))
                .collect::<HashSet<_>>()
                .len()
        };
        // With too little memory to hold them, failed messages stay away for 15 minutes, and last tries are not saved.
        let has_room = self.world.memory_limit > SMALL_MEMORY;
        if deploy == 0 && has_room {
            within(seconds(40 + poison as u64 / 5), &format!("good messages flow: {case}"), || settled() >= GOOD / 8)
                .await;
        }
        if has_room {
            within(seconds(900), &format!("most good messages end: {case}"), || settled() >= GOOD * 3 / 4).await;
        }
        // A good message that fails among poison is held with it, for as long as an outage can last.
        within(seconds(7200), &format!("all good messages end: {case}"), || settled() == GOOD).await;
        let dead: Vec<_> = names(&self.world.dead_letters).into_iter().filter(|name| good.contains(name)).collect();
        // Five failures are no outage. A pod may see no more if calls hang, or if another pod has taken the messages.
        let pods_that_see_few = if matches!(of_deploy, Symptom::Hang) { pods.len() } else { pods.len() - 1 };
        let few = if deploy > 0 { 5 * pods_that_see_few } else { 0 };
        assert!(dead.len() <= few || !has_room, "{dead:?} were good: {case}");
    }

    fn send_in_groups(&mut self, groups: RangeInclusive<char>, count: usize) -> HashSet<String> {
        let first = self.sent.len();
        for number in first..first + count {
            self.sent.push(format!("{}{number:04}", self.rng.char(groups.clone())));
            self.world.send([format!("{} -", self.sent[number])]);
        }
        self.sent[first..].iter().cloned().collect()
    }

    /// One good message in twenty needs all of its attempts, up to three.
    fn script(&self, of_poison: Symptom, of_deploy: Symptom, recovers: Instant) {
        let (needed, mut sightings) = (self.attempts().unwrap_or(3).min(3), HashMap::<String, u32>::new());
        self.world.function.script(move |call| {
            call.names.iter().for_each(|name| *sightings.entry(name.clone()).or_default() += 1);
            let stumbles = |name: &str| name[1..].parse::<u32>().unwrap() % 20 == 0 && sightings[name] < needed;
            if call.at < recovers {
                of_deploy.reply(call, |_| true)
            } else if call.names.iter().any(|name| is_poison(name)) {
                of_poison.reply(call, |name| is_poison(name) || stumbles(name))
            } else {
                Symptom::Listed.reply(call, stumbles)
            }
        });
    }
}
