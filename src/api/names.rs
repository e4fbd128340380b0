//! The names, labels and annotations of a binding's children.

use sha2::{Digest, Sha256};

pub const MANAGER: &str = "sqs-bridge";

/// The label of every child and poller pod. Its value is the child's name, as a binding's may be too long.
pub const POLLER_LABEL: &str = "sqsbridge.io/poller";
/// On the Deployment and its pods: a digest of their template, which tells current pods from outgoing ones.
pub const REVISION_ANNOTATION: &str = "sqsbridge.io/revision";
/// A Deployment's annotation, which lists the ServiceAccount and volumes that its template provides.
pub const PROVIDED_ANNOTATION: &str = "sqsbridge.io/provided";
/// A poller pod's annotation. A change to it makes the kubelet refresh the pod's files at once.
pub const REFRESH_ANNOTATION: &str = "sqsbridge.io/refresh";

/// A function pod's annotation. Kubernetes scales a Deployment in by removing the pods that cost least.
pub const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

const POOL_SUFFIX: &str = "-sqs-pool";
pub const LONGEST_POOL: usize = MAX_LABEL_VALUE - POOL_SUFFIX.len();

const SUFFIX: &str = "-sqs-poller";
pub const MAX_LABEL_VALUE: usize = 63;
/// A longer name is cut in the names of the binding's children.
pub const LONGEST_WHOLE_BINDING: usize = MAX_LABEL_VALUE - SUFFIX.len();

/// Users' IAM trust policies hold this name, so it must never change for a given binding.
pub fn child_name(binding: &str) -> String {
    if binding.len() <= LONGEST_WHOLE_BINDING {
        return format!("{binding}{SUFFIX}");
    }
    let digest = digest(binding);
    let start: String = binding.chars().take(LONGEST_WHOLE_BINDING - digest.len() - 1).collect();
    format!("{}-{digest}{SUFFIX}", start.trim_end_matches(['.', '-']))
}

pub fn pool_child_name(pool: &str) -> String {
    format!("{pool}{POOL_SUFFIX}")
}

pub fn is_pool(child_name: &str) -> bool {
    child_name.ends_with(POOL_SUFFIX)
}

pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..5])
}

/// A Lambda function's name as that of a Service.
pub fn service_for_function(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let label = words.join("-").to_ascii_lowercase();
    // A Service's name must start with a letter.
    if label.starts_with(|c: char| c.is_ascii_lowercase()) { label } else { format!("x{label}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn child_names_are_stable_legal_and_distinct() {
        assert_eq!(child_name("orders"), "orders-sqs-poller");
        assert_eq!(child_name(&"a".repeat(52)).len(), 63);
        assert_eq!(child_name(&"a".repeat(53)), format!("{}-abe346a725-sqs-poller", "a".repeat(41)));
        let cut_at_a_dot = format!("{}.{}", "a".repeat(40), "b".repeat(200));
        assert!(!child_name(&cut_at_a_dot).contains(".-"));
        assert_ne!(child_name(&cut_at_a_dot), child_name(&format!("{cut_at_a_dot}c")));
    }
}
