//! A queue's settable attributes, with SQS's defaults and ranges.

use std::collections::BTreeMap;
use std::time::Duration;

use super::SqsError;
use crate::queue::RedrivePolicy;

/// Name, default, least and most.
const NUMBERS: [(&str, u64, u64, u64); 5] = [
    ("DelaySeconds", 0, 0, 900),
    ("MaximumMessageSize", 1 << 20, 1024, 1 << 20),
    ("MessageRetentionPeriod", 345_600, 60, 1_209_600),
    ("ReceiveMessageWaitTimeSeconds", 0, 0, 20),
    ("VisibilityTimeout", 30, 0, 43_200),
];
const FIFO_ONLY: [&str; 4] = ["FifoQueue", "ContentBasedDeduplication", "DeduplicationScope", "FifoThroughputLimit"];
/// Attributes that are stored and shown, but have no effect here.
const INERT: [&str; 5] =
    ["Policy", "RedriveAllowPolicy", "KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds", "SqsManagedSseEnabled"];

#[derive(Clone, Debug, PartialEq)]
pub struct Attributes {
    pub values: BTreeMap<String, String>,
    pub redrive: Option<RedrivePolicy>,
    pub is_fifo: bool,
}

impl Attributes {
    pub fn new(is_fifo: bool) -> Self {
        let mut values: BTreeMap<_, _> = NUMBERS.map(|(name, default, ..)| (name.into(), default.to_string())).into();
        if is_fifo {
            values.extend([("FifoQueue".into(), "true".into()), ("ContentBasedDeduplication".into(), "false".into())]);
        }
        Self { values, redrive: None, is_fifo }
    }

    pub fn with(mut self, changes: &BTreeMap<String, String>) -> Result<Self, SqsError> {
        for (name, value) in changes {
            let invalid = || SqsError::new("InvalidAttributeValue", format!("Invalid value for the parameter {name}."));
            if let Some((.., least, most)) = NUMBERS.iter().find(|(known, ..)| known == name) {
                value.parse().ok().filter(|number| (*least..=*most).contains(number)).ok_or_else(invalid)?;
            } else if name == "RedrivePolicy" && value.is_empty() {
                self.redrive = None;
                self.values.remove(name);
                continue;
            } else if name == "RedrivePolicy" {
                let reason = "Needs deadLetterTargetArn, and maxReceiveCount from 1 to 1000";
                self.redrive = Some(redrive(value).ok_or_else(|| SqsError::invalid(name, value, reason))?);
            } else if !(INERT.contains(&name.as_str()) || self.is_fifo && FIFO_ONLY.contains(&name.as_str())) {
                return Err(SqsError::new("InvalidAttributeName", format!("Unknown Attribute {name}.")));
            }
            self.values.insert(name.clone(), value.clone());
        }
        Ok(self)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.values.get(name).and_then(|value| value.parse().ok()).unwrap_or_default()
    }

    pub fn seconds(&self, name: &str) -> Duration {
        Duration::from_secs(self.number(name))
    }

    pub fn is_high_throughput(&self) -> bool {
        self.is("FifoThroughputLimit", "perMessageGroupId")
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.values.get(name).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
    }
}

fn redrive(policy: &str) -> Option<RedrivePolicy> {
    RedrivePolicy::parse(policy).filter(|policy| (1..=1000).contains(&policy.max_receives))
}
