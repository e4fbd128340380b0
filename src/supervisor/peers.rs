//! Learns what other pods are using of a binding's limits, by asking them. The controller only says who they are.
//!
//! | The other pod | It is taken to use |
//! |---|---|
//! | Is older and not draining, or has never answered | Everything. But if this pod is draining, what it claims |
//! | Is older and draining | What it last claimed |
//! | Is newer | What it claims, while it answers and this pod is not draining. As a rule that is nothing |
//! | Is newer, and is draining with calls still to make | Everything, so that it can make them |
//! | Refuses the connection, or has been silent for longer than a drain can last | Nothing |

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::assignment::Peer;
use crate::report::{Claim, Claims};
use crate::telemetry::admin_client::{AdminClient, is_refusal};

const READ_DEADLINE: Duration = Duration::from_secs(1);

/// An older pod is told to stop only once this one is ready, so its drain may begin this much later.
const TIME_TO_BE_STOPPED: Duration = Duration::from_mins(1);

/// The poller in this pod that wants to know what is free.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub binding: &'a str,
    pub is_draining: bool,
    pub longest_drain: Duration,
}

enum Answer {
    Claims(Claims),
    Gone,
    Silence,
}

struct Known {
    /// The pod's claims, once it has answered. A pod that is gone has claimed nothing.
    claims: Option<Claims>,
    is_silent: bool,
    /// When it last answered, or was first heard of.
    heard: Instant,
    is_being_read: bool,
}

impl Known {
    fn new(now: Instant) -> Self {
        Self { claims: None, is_silent: true, heard: now, is_being_read: false }
    }

    fn record(&mut self, answer: Answer, now: Instant) {
        (self.is_being_read, self.is_silent) = (false, matches!(answer, Answer::Silence));
        match answer {
            Answer::Claims(claims) => (self.claims, self.heard) = (Some(claims), now),
            Answer::Gone => (self.claims, self.heard) = (Some(Claims::default()), now),
            Answer::Silence => {}
        }
    }

    fn claim(&self, binding: &str) -> Option<Claim> {
        Some(self.claims.as_ref()?.bindings.get(binding).cloned().unwrap_or_default())
    }

    fn use_as_older(&self, asker: Asker<'_>, now: Instant) -> Claim {
        if now > self.heard + asker.longest_drain + TIME_TO_BE_STOPPED {
            return Claim::NONE;
        }
        self.claim(asker.binding).filter(|claim| !claim.is_active || asker.is_draining).unwrap_or(Claim::ALL)
    }

    fn use_as_newer(&self, asker: Asker<'_>) -> Claim {
        match self.claim(asker.binding).filter(|_| !self.is_silent && !asker.is_draining) {
            Some(claim) if claim.is_sending => Claim::ALL,
            claim => claim.unwrap_or_default(),
        }
    }
}

#[derive(Default)]
pub struct Peers {
    client: AdminClient,
    known: HashMap<Peer, Known>,
    reads: JoinSet<(Peer, Answer)>,
}

impl Peers {
    /// Takes in the answers that have come, and asks these pods again.
    pub fn ask(&mut self, peers: &[&Peer], port: u16, now: Instant) {
        while let Some(Ok((peer, answer))) = self.reads.try_join_next() {
            self.known.entry(peer).and_modify(|known| known.record(answer, now));
        }
        self.known.retain(|peer, _| peers.contains(&peer));
        for &peer in peers {
            let known = self.known.entry(peer.clone()).or_insert_with(|| Known::new(now));
            if let Some(ip) = peer.ip.filter(|_| !known.is_being_read) {
                known.is_being_read = true;
                self.reads.spawn(read(self.client.clone(), peer.clone(), SocketAddr::new(ip, port)));
            }
        }
    }

    pub fn use_of_older(&self, peer: &Peer, asker: Asker<'_>, now: Instant) -> Claim {
        self.known.get(peer).map_or(Claim::ALL, |known| known.use_as_older(asker, now))
    }

    pub fn use_of_newer(&self, peer: &Peer, asker: Asker<'_>) -> Claim {
        self.known.get(peer).map(|known| known.use_as_newer(asker)).unwrap_or_default()
    }
}

async fn read(client: AdminClient, peer: Peer, address: SocketAddr) -> (Peer, Answer) {
    let answer = match client.get::<Claims>(address, "/claims", READ_DEADLINE).await {
        Ok(claims) if claims.pod == peer.name => Answer::Claims(claims),
        Ok(_) => Answer::Gone,
        Err(error) if is_refusal(&error) => Answer::Gone,
        Err(_) => Answer::Silence,
    };
    (peer, answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_pod_has_everything_until_it_says_otherwise_or_must_have_ended() {
        let (start, asker) =
            (Instant::now(), Asker { binding: "b", is_draining: false, longest_drain: Duration::from_secs(100) });
        let claims = |claim| Answer::Claims(Claims { pod: "old".into(), bindings: [("b".into(), claim)].into() });
        let mut known = Known::new(start);
        for (second, answer, calls) in [
            (1, Answer::Silence, usize::MAX),
            (2, claims(Claim { is_active: true, ..Claim::NONE }), usize::MAX),
            (3, claims(Claim { calls: 4, ..Claim::NONE }), 4),
            (160, Answer::Silence, 4),
            (170, Answer::Silence, 0),
            (171, claims(Claim { calls: 1, ..Claim::NONE }), 1),
            (172, Answer::Gone, 0),
        ] {
            let now = start + Duration::from_secs(second);
            known.record(answer, now);
            assert_eq!(known.use_as_older(asker, now).calls, calls, "at {second} s");
        }
    }
}
