//! The steps that move a message between the poller's parts, and keep its FIFO group in order.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::Parts;
use crate::poller::fate::Fate;
use crate::poller::in_flight::{GroupId, Key, State};
use crate::poller::source::{Findings, Lapse, Return};
use crate::queue::QueueInfo;
use crate::telemetry::DeleteReason;

const AT_ONCE: Return = Return::Within(Duration::ZERO);

pub fn queue(parts: &Parts) -> &QueueInfo {
    parts.source.queue().expect("the queue is described before anything is received")
}

pub fn note_fate(parts: &mut Parts, key: Key, fate: Fate) {
    let message_id = &parts.table[key].record.message.message_id;
    debug!(message_id = &**message_id, code = fate.code(), delay_seconds = fate.delay_seconds(), "{}", fate.name());
    parts.fates.push((message_id.clone(), fate));
}

pub fn delete(parts: &mut Parts, key: Key, reason: DeleteReason, now: Instant) {
    let holds_up_group = parts.table[key].group.as_ref().is_some_and(|group| !parts.dispatcher.has_waiting(group));
    parts.source.delete(key, reason, holds_up_group, &mut parts.table, now);
}

/// Takes a failed message and all that waits in its FIFO group out of the dispatcher, and gives their keys.
pub fn withdraw_with_followers(parts: &mut Parts, key: Key) -> Vec<Key> {
    let mut keys = parts.dispatcher.withdraw(key, &parts.table);
    keys.retain(|other| parts.table.is_waiting(*other));
    if let Some(group) = &parts.table[key].group {
        parts.dispatcher.set_blocked(group, false);
    }
    keys.push(key);
    keys
}

/// Gives a failed message back. Its followers go too, with the same delay, whatever the reply said of them.
pub fn give_back(parts: &mut Parts, key: Key, when: Return, now: Instant) {
    for key in withdraw_with_followers(parts, key) {
        parts.source.give_back(key, when, &mut parts.table, now);
    }
}

/// Lets a paused message go once SQS confirms that it is still in flight: the function may have deleted it.
pub fn confirm(parts: &mut Parts, key: Key, now: Instant) {
    if !parts.table.is_waiting(key) {
        return;
    }
    if !parts.source.is_hidden(key) {
        lose(parts, key, now);
    } else if parts.source.may_change_visibility() {
        parts.source.confirm(key, now);
    } else {
        parts.dispatcher.resume(key, &parts.table);
    }
}

/// Lets a blocked FIFO group go on.
pub fn reopen(parts: &mut Parts, group: Option<&GroupId>, now: Instant) {
    let Some(group) = group else { return };
    let paused: Vec<_> = parts.dispatcher.behind(group).filter(|(_, is_paused)| *is_paused).collect();
    parts.dispatcher.set_blocked(group, false);
    paused.into_iter().for_each(|(key, _)| confirm(parts, key, now));
}

pub fn take_findings(parts: &mut Parts, Findings { lost, confirmed }: Findings, now: Instant) {
    lost.into_iter().for_each(|key| lose(parts, key, now));
    for key in confirmed {
        if parts.table.is_waiting(key) {
            parts.dispatcher.resume(key, &parts.table);
        }
    }
}

pub fn take_lapse(parts: &mut Parts, lapse: &Lapse, now: Instant) {
    match *lapse {
        Lapse::Perhaps(key) if !parts.table.is_waiting(key) => {}
        Lapse::Perhaps(key) | Lapse::Certainly(key) => abandon(parts, key, now),
    }
}

/// Gives up those of these messages that wait for a call or a verdict, and are no longer known to be hidden.
pub fn drop_lapsed(parts: &mut Parts, keys: &[Key], now: Instant) {
    for &key in keys {
        if !parts.source.is_hidden(key) {
            lose(parts, key, now);
        }
    }
}

/// Gives up a message that is no longer in flight. One that is in a call sees the call out: a function
/// may delete its own message, and then the rest of its group goes on.
fn lose(parts: &mut Parts, key: Key, now: Instant) {
    let Some(state @ (State::Waiting | State::Failed)) = parts.table.state(key) else { return };
    // If it was made visible and not deleted, its followers must not pass it, unless it can never be received again.
    if !parts.policy().is_last_receive(parts.table[key].tries) {
        return abandon(parts, key, now);
    }
    let group = parts.table[key].group.clone();
    parts.hold.remove(key);
    parts.dispatcher.withdraw_alone(key, &parts.table);
    parts.source.give_back(key, AT_ONCE, &mut parts.table, now);
    reopen(parts, group.as_ref().filter(|_| state == State::Failed), now);
}

/// Releases a message that can no longer be sent, with all that waits in its FIFO group.
/// One that is in a call sees the call out, and one that is done is still deleted.
pub fn abandon(parts: &mut Parts, key: Key, now: Instant) {
    let Some(state) = parts.table.state(key).filter(|state| !matches!(state, State::Done(_))) else { return };
    debug!(message_id = parts.table[key].message_id(), "no longer held");
    if state == State::Failed {
        parts.hold.remove(key);
        return give_back(parts, key, AT_ONCE, now);
    }
    for key in parts.dispatcher.withdraw(key, &parts.table) {
        if parts.table.is_waiting(key) {
            parts.source.give_back(key, AT_ONCE, &mut parts.table, now);
        }
    }
}
