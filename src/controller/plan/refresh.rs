//! Gets new assignments to a running pod at once.
//!
//! The kubelet updates a pod's files about once a minute, and also whenever the pod changes. So the
//! controller changes an annotation, and does so again if the kubelet had not yet heard of the new ConfigMap.

use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::api::names::REFRESH_ANNOTATION;
use crate::controller::observe::ObservedPod;

/// Each attempt waits this much longer than the one before. After the last, the kubelet's own update will do.
const PAUSE: SignedDuration = SignedDuration::from_millis(800);
const MOST_ATTEMPTS: i32 = 5;

/// The annotation's value.
#[derive(Clone, Debug, PartialEq)]
pub struct Refresh {
    /// That of the assignments.
    digest: String,
    attempt: i32,
    at: Timestamp,
}

impl Refresh {
    pub fn of(pod: &Pod) -> Option<Self> {
        let mut words = pod.annotations().get(REFRESH_ANNOTATION)?.split(' ');
        Some(Self {
            digest: words.next()?.into(),
            attempt: words.next()?.parse().ok()?,
            at: words.next()?.parse().ok()?,
        })
    }

    /// `reported` is the digest of the assignments that the pod has.
    pub fn is_on_its_way(&self, reported: &str) -> bool {
        self.digest != reported && self.attempt < MOST_ATTEMPTS
    }

    /// The next attempt for a pod that may not have these assignments. Its time may still be to come.
    pub fn next(pod: &ObservedPod, digest: &str, now: Timestamp) -> Option<Self> {
        let last = Self::of(&pod.pod);
        // The last reading can be seconds old, so it does not show that a later change has been undone.
        let has_them =
            pod.reading.as_ref()?.as_ref().is_ok_and(|reports| reports.assignments.as_deref() == Some(digest))
                && last.as_ref().is_none_or(|last| last.digest == digest);
        if has_them || pod.is_draining() {
            return None;
        }
        match last.filter(|last| last.digest == digest) {
            None => Some(Self { digest: digest.into(), attempt: 1, at: now }),
            Some(last) if (1..MOST_ATTEMPTS).contains(&last.attempt) => {
                let at = last.at.checked_add(PAUSE * last.attempt).ok()?.max(now);
                Some(Self { attempt: last.attempt + 1, at, ..last })
            }
            Some(_) => None,
        }
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.at <= now
    }
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:.3}", self.digest, self.attempt, self.at)
    }
}
