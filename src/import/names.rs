//! Kubernetes names for queues and functions. Two things never get one name, or messages would go astray.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::names::{LONGEST_WHOLE_BINDING, MAX_LABEL_VALUE, digest, service_for_function};

/// The Kubernetes names, by ARN. A binding's is found by the ARNs of its queue and function.
pub struct Names {
    bindings: BTreeMap<String, String>,
    services: BTreeMap<String, String>,
}

impl Names {
    pub fn of<'a>(mappings: impl Iterator<Item = &'a (String, String)> + Clone) -> Self {
        let binding = |(queue, function): &(String, String)| {
            let [from, to] =
                [queue.rsplit(':').next().unwrap_or_default(), self::function(function)].map(service_for_function);
            (format!("{queue} {function}"), if from == to { from } else { format!("{from}-{to}") })
        };
        let service =
            |(_, function): &(String, String)| (function.clone(), service_for_function(self::function(function)));
        Self {
            bindings: distinct(mappings.clone().map(binding).collect(), LONGEST_WHOLE_BINDING),
            services: distinct(mappings.map(service).collect(), MAX_LABEL_VALUE),
        }
    }

    pub fn binding(&self, queue: &str, function: &str) -> &str {
        &self.bindings[&format!("{queue} {function}")]
    }

    pub fn service(&self, function: &str) -> &str {
        &self.services[function]
    }
}

/// The name, with any alias or version.
pub fn function(arn: &str) -> &str {
    arn.split_once(":function:").map_or(arn, |(_, name)| name)
}

/// A name that is too long, or wanted twice, ends in a digest of its owner.
fn distinct(mut names: BTreeMap<String, String>, longest: usize) -> BTreeMap<String, String> {
    // Every namespace has a ServiceAccount of the first name, and one has a Service of the second.
    let taken = ["default", "kubernetes"].map(String::from);
    let mut seen = BTreeSet::from_iter(&taken);
    let repeated: BTreeSet<_> = names.values().filter(|name| !seen.insert(*name)).cloned().collect();
    for (owner, name) in names.iter_mut().filter(|(_, name)| name.len() > longest || repeated.contains(*name)) {
        let digest = digest(owner);
        name.truncate(longest - digest.len() - 1);
        *name = format!("{}-{digest}", name.trim_end_matches('-'));
    }
    names
}
