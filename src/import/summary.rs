//! What is left for a person to do after `import --out-dir`.

use std::collections::BTreeMap;

use super::function::{Attachment, Function, LONGEST_CALL, Reserved};

/// What is left for a person to do, in the order in which it is best done.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Task {
    Refused,
    ReservedUnknown,
    Qualified,
    BuildImage,
    NameImage,
    CheckEntryPoint,
    Layers,
    FileSystems,
    Vpc,
    RoleTrust,
    PoolRoles,
    Secrets,
    DurableState,
    LongExecution,
    Throttled,
    DefaultMaximum,
    MappingNotes,
    CutOver,
}

impl Task {
    /// A title, and what to do.
    fn title_and_advice(self) -> (&'static str, &'static str) {
        match self {
            Self::Refused => ("Deal with the mappings that were not imported", "Each line gives the cause."),
            Self::ReservedUnknown => (
                "Check reserved concurrency, which the export cannot show",
                "These functions got no limit from it. Pass the output of `aws lambda get-function` for each to \
                 `--functions`, and import again.",
            ),
            Self::Qualified => (
                "Check the settings of aliases and versions",
                "These have the settings of `$LATEST`, which may differ. Pass the output of \
                 `aws lambda get-function --qualifier` to `--functions`, and import again.",
            ),
            Self::BuildImage => {
                ("Build and push the images of zip functions", "The Dockerfile in each one's folder says how.")
            }
            Self::NameImage => (
                "Check the images that the export does not name",
                "Only `aws lambda get-function` shows a function's image, so these use the name from `--image`.",
            ),
            Self::CheckEntryPoint => (
                "Check images that are not built on an AWS base image",
                "The export does not show an image's own ENTRYPOINT and CMD. If an image has another entry point than \
                 AWS's, or a CMD that the Deployment lacks, give the container `host` as its `command` and both as its \
                 `args`, as docs/host.md shows.",
            ),
            Self::Layers => (
                "Add layers to the images",
                "Unpack each layer into `/opt`, in this order. Extensions in a layer are not started.",
            ),
            Self::FileSystems => ("Mount file systems", "Give the Deployment a volume for each."),
            Self::Vpc => (
                "Give the pods the network access of the function's VPC",
                "The pods have the cluster's network, and not these subnets and security groups.",
            ),
            Self::RoleTrust => (
                "Let each ServiceAccount assume its function's role",
                "Add the ServiceAccount, which has the name of the folder, to the role's trust policy, or make a Pod \
                 Identity association. The pollers use the role too, so also allow it `sqs:ChangeMessageVisibility`, \
                 which Lambda did not need. `sqs-bridge iam-policy` prints all that they need.",
            ),
            Self::PoolRoles => (
                "Let the pool assume the functions' roles",
                "The pool's pod reads each queue with its function's role. Give the pool's ServiceAccount a role that \
                 may call `sts:AssumeRole` on these, and add that role to their trust policies.",
            ),
            Self::Secrets => (
                "Keep the environment variables safe",
                "They are in `environment.secret.yaml`, which git ignores. To deploy from git, make the same Secret \
                 with your secret manager, and take that file out of `kustomization.yaml`.",
            ),
            Self::DurableState => (
                "Give durable functions a place for their checkpoints",
                "Checkpoints now last as long as their pod. Add `--state=s3://BUCKET/PREFIX` to the host's options, so \
                 that any pod can resume an execution.",
            ),
            Self::LongExecution => (
                "Check executions that may run for over 11 hours",
                "A call ends after 11 hours, and its message is then delivered again. With `--state`, set `target.invocation: Event` and \
                 `minReplicas: 1` instead, so that no call stays open.",
            ),
            Self::Throttled => (
                "Check functions that were switched off",
                "Their reserved concurrency is 0, so Lambda did not run them. Here they get one pod, once unsuspended.",
            ),
            Self::DefaultMaximum => (
                "Choose the most pods",
                "Nothing limited these functions, so `target.scale.maxReplicas` is 100. A pod takes one call at a time.",
            ),
            Self::MappingNotes => {
                ("Read what the bindings leave out", "These settings of the mappings did not carry over.")
            }
            Self::CutOver => (
                "Cut over",
                "Run `kubectl apply -k` on this folder. Every binding starts suspended. For each, disable its mapping \
                 and set `spec.suspend` to false.",
            ),
        }
    }
}

/// For each task, the functions or bindings that it concerns, each with any detail.
#[derive(Default)]
pub struct Summary(BTreeMap<Task, Vec<(String, String)>>);

impl Summary {
    pub fn add(&mut self, task: Task, name: &str, detail: impl Into<String>) {
        self.0.entry(task).or_default().push((name.into(), detail.into()));
    }

    /// Adds the tasks that follow from the function's own settings.
    pub fn add_function(&mut self, name: &str, function: &Function, reserved: Reserved) {
        let arns = |list: &Option<Vec<Attachment>>| list.iter().flatten().map(|each| each.arn.clone()).collect();
        let network = function.vpc_config.iter().flat_map(|vpc| [&vpc.subnet_ids, &vpc.security_group_ids]);
        let lists: [(_, Vec<String>); 4] = [
            (Task::Layers, arns(&function.layers)),
            (Task::FileSystems, arns(&function.file_system_configs)),
            (Task::Vpc, network.flatten().flatten().cloned().collect()),
            (Task::RoleTrust, function.role.iter().cloned().collect()),
        ];
        for (task, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
            self.add(task, name, items.join(", "));
        }
        let config = function.image_config();
        let is_start_known = !config.entry_point.is_empty() && !config.command.is_empty();
        for (task, applies) in [
            (Task::ReservedUnknown, reserved == Reserved::Unknown),
            (Task::Throttled, reserved == Reserved::Calls(0)),
            (Task::CheckEntryPoint, function.is_image() && !is_start_known),
            (Task::DurableState, function.is_durable()),
            (Task::LongExecution, function.longest_run() > LONGEST_CALL),
        ] {
            if applies {
                self.add(task, name, "");
            }
        }
    }

    pub fn to_markdown(&self) -> String {
        let mut text = String::from("# What is left to do\n");
        for (task, subjects) in &self.0 {
            let (title, advice) = task.title_and_advice();
            text += &format!("\n## {title}\n\n{advice}\n\n");
            for (name, detail) in subjects {
                let line = if detail.is_empty() { name.clone() } else { format!("{name}: {detail}") };
                text += &format!("- {}\n", line.replace(char::is_control, " "));
            }
        }
        text
    }

    /// One line for each task, with the first few names.
    pub fn overview(&self) -> impl Iterator<Item = String> {
        const SHOWN: usize = 3;
        self.0.iter().map(|(task, subjects)| {
            let mut names: Vec<_> = subjects.iter().map(|(name, _)| name.as_str()).collect();
            names.dedup();
            let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
            names.truncate(SHOWN);
            format!("{} ({}{more})", task.title_and_advice().0, names.join(", "))
        })
    }
}
