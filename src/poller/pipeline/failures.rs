//! Decides what becomes of a failed message: it is held, sent again, given back or dead-lettered.

use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::moves::{self, queue};
use super::route::Router;
use super::{Parts, opening};
use crate::poller::dispatcher::{Ended, Placement};
use crate::poller::failure::{Cause, Tries};
use crate::poller::fate::Fate;
use crate::poller::hold::{Failed, Release, Verdict};
use crate::poller::in_flight::{Key, State};
use crate::poller::source::{DeadLetter, Return};
use crate::queue::MAX_BATCH;
use crate::queue::failure::{self, Failure};
use crate::target::PayloadState;
use crate::telemetry::DeleteReason;

/// A last try is repeated for at most this many outages, so that poison among more poison still ends.
const MOST_PARDONS: u8 = 2;

/// A message that the hold has no room for stays away this long, which outlasts an outage in a few tries.
const OVERFLOW_DELAY: Duration = Duration::from_mins(15);

impl Router {
    pub(super) fn is_final(&self, parts: &Parts, key: Key, cause: &Cause) -> bool {
        parts.source.has_dead_letter_queue() && parts.policy().is_final(parts.table[key].tries, cause)
    }

    /// Takes in a message that has just failed. With `is_certain`, the function is not in question.
    pub(super) fn fail(
        &mut self,
        parts: &mut Parts,
        key: Key,
        cause: Cause,
        ended: &Ended,
        is_certain: bool,
        now: Instant,
    ) {
        let entry = &parts.table[key];
        if self.log_limiter.allows(now) {
            info!(message_id = entry.message_id(), request_id = %ended.request_id, code = cause.code, tries = entry.tries.attempt, "failed");
        }
        let delay = parts.policy().delay(entry.tries, &cause, &mut self.rng);
        let mut retry = delay.map_or(Return::Within(parts.source.usual_delay()), Return::After);
        if let Some(longer) = parts.policy().delay_to_make_way(entry.tries).filter(|longer| *longer > retry.delay())
            && is_crowded_out(parts, now)
        {
            retry = Return::After(longer);
        }
        let (is_certain, is_final) = (is_certain || cause.is_given_up, self.is_final(parts, key, &cause));
        let failed = Failed {
            key,
            cause,
            call: ended.call,
            request_id: ended.request_id,
            at: now,
            times_sent: entry.tries.shown,
            retry,
            is_final,
        };
        if is_certain {
            self.decide(parts, failed, Verdict::Stands, now);
        } else {
            self.doubt(parts, failed, now);
        }
    }

    fn doubt(&mut self, parts: &mut Parts, failed: Failed, now: Instant) {
        let (key, room) = (failed.key, parts.hold.room());
        let is_last_receive = parts.policy().is_last_receive(parts.table[key].tries);
        let is_outage = parts.dispatcher.failures().is_outage(now);
        let code = failed.cause.code.clone();
        if room.for_whole || (room.for_last_try && (is_last_receive || !is_outage)) {
            // Outside an outage, the verdict comes within about a second.
            if is_outage {
                moves::note_fate(parts, key, Fate::Held { code });
            }
            let bytes = bytes_with_followers(parts, key);
            parts.hold.keep_in_doubt(failed, bytes, parts.source.round_trip());
        } else if is_last_receive || !is_outage {
            self.decide(parts, failed, Verdict::Stands, now);
        } else if room.for_parked {
            moves::note_fate(parts, key, Fate::Held { code });
            let keys = moves::withdraw_with_followers(parts, key);
            let messages = keys.into_iter().map(|key| (key, parts.table.release(key).sent)).collect();
            parts.hold.park(failed, messages);
        } else {
            let delay = failed.retry.delay().max(OVERFLOW_DELAY);
            moves::note_fate(parts, key, Fate::Retried { code, delay });
            moves::give_back(parts, key, Return::After(delay), now);
        }
    }

    /// Acts on every message whose time in the hold is over.
    pub fn release_held(&mut self, parts: &mut Parts, now: Instant) {
        while let Some(release) = parts.hold.next_release(&parts.dispatcher, parts.can_hold(), now) {
            match release {
                Release::Decide(failed, verdict) => self.decide(parts, failed, verdict, now),
                Release::Probe(key) => repost(parts, key, Tries::repeated, true, now),
                Release::Retry(key) => repost(parts, key, Tries::next, false, now),
                Release::GiveBack(key, when) => moves::give_back(parts, key, when, now),
                Release::Unpark(messages, when) => {
                    messages.into_iter().for_each(|(key, sent)| parts.source.unhide(key, sent, when, now));
                }
            }
        }
    }

    fn decide(&mut self, parts: &mut Parts, failed: Failed, verdict: Verdict, now: Instant) {
        let (key, policy, tries) = (failed.key, parts.policy(), parts.table[failed.key].tries);
        let is_last_receive = policy.is_last_receive(tries);
        if failed.is_final && verdict == Verdict::Excused && tries.pardons < MOST_PARDONS {
            return repost(parts, key, Tries::pardoned, true, now);
        }
        let gives_up = policy.gives_up(tries, &failed.cause) && (verdict != Verdict::Unknown || is_last_receive);
        if gives_up && parts.source.has_dead_letter_queue() {
            return dead_letter(parts, &failed, now);
        }
        // Giving a FIFO head back would spend a try of each of its followers too.
        let protects_followers = parts.table[key].group.as_ref().is_some_and(|group| {
            let has_followers = parts.dispatcher.has_waiting(group) && policy.last_attempt().is_some();
            let room = parts.hold.room();
            (is_last_receive && room.for_last_try) || (has_followers && room.for_whole)
        });
        let (code, stays) = (failed.cause.code.clone(), !gives_up && protects_followers && parts.can_hold());
        // The queue's own policy moves a message that is given back after its last receive.
        let fate = match is_last_receive && !stays {
            true => Fate::DeadLettered { code },
            false => Fate::Retried { code, delay: failed.retry.delay() },
        };
        moves::note_fate(parts, key, fate);
        if gives_up {
            parts.source.lacks_dead_letter_queue(now);
        } else if stays {
            let bytes = bytes_with_followers(parts, key);
            return parts.hold.keep_until_retry(failed, bytes);
        }
        moves::give_back(parts, key, failed.remaining(now), now);
    }

    pub fn settle_dead_letters(&mut self, parts: &mut Parts, letters: Vec<(DeadLetter, bool)>, now: Instant) {
        for (DeadLetter { key, failure, otherwise }, has_arrived) in letters {
            if !has_arrived {
                moves::note_fate(parts, key, Fate::Retried { code: failure.code, delay: otherwise.delay() });
                moves::give_back(parts, key, otherwise, now);
                continue;
            }
            if self.log_limiter.allows(now) {
                info!(
                    message_id = failure.message_id,
                    request_id = failure.request_id,
                    code = failure.code,
                    "dead-lettered"
                );
            }
            parts.fates.push((failure.message_id.into(), Fate::DeadLettered { code: failure.code }));
            moves::delete(parts, key, DeleteReason::DeadLettered, now);
            moves::reopen(parts, parts.table[key].group.clone().as_ref(), now);
        }
    }
}

/// Whether failing calls take all the room while a backlog waits.
fn is_crowded_out(Parts { source, dispatcher, .. }: &Parts, now: Instant) -> bool {
    let has_backlog = source.backlog().is_some_and(|backlog| backlog > MAX_BATCH as u64);
    has_backlog && dispatcher.failures().is_fruitless() && dispatcher.are_slots_scarce(now)
}

fn dead_letter(parts: &mut Parts, failed: &Failed, now: Instant) {
    let failure = Failure {
        version: failure::VERSION,
        code: failed.cause.code.clone(),
        message: failed.cause.message.clone(),
        request_id: failed.request_id.to_string(),
        source_arn: queue(parts).arn.clone(),
        message_id: parts.table[failed.key].message_id().into(),
    };
    let letter = DeadLetter { key: failed.key, failure, otherwise: failed.remaining(now) };
    parts.source.dead_letter(letter, &mut parts.table, now);
}

/// Sends a failed message again with no new receive.
fn repost(parts: &mut Parts, key: Key, count: fn(Tries) -> Tries, must_go_alone: bool, now: Instant) {
    moves::note_fate(parts, key, Fate::Resent);
    let entry = &parts.table[key];
    let (tries, group) = (count(entry.tries), entry.group.clone());
    let record = entry.record.with_receive_count(tries.shown, &parts.origin());
    parts.table.transition(key, State::Waiting);
    parts.table.update(key, |entry| (entry.tries, entry.record) = (tries, record.into()));
    if parts.table[key].record.payload_state().is_some_and(|state| state != PayloadState::InBody) {
        opening::render_again(parts, key);
    }
    let alone = must_go_alone || parts.goes_alone(tries, now);
    parts.dispatcher.push(key, Placement { alone, is_paused: true }, &parts.table, now);
    match group {
        Some(group) => moves::reopen(parts, Some(&group), now),
        None => moves::confirm(parts, key, now),
    }
}

fn bytes_with_followers(parts: &Parts, key: Key) -> usize {
    let followers = parts.table[key].group.iter().flat_map(|group| parts.dispatcher.behind(group));
    followers.map(|(key, _)| key).chain([key]).map(|key| parts.table[key].footprint()).sum()
}
