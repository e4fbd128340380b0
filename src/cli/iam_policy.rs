//! `sqs-bridge iam-policy`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};

use super::print;
use crate::api::spec::{Auth, QueueRef, S3Payloads};
use crate::queue::Operation::{self, ChangeVisibility, Delete, Describe, Receive, Send};
use crate::queue::{QueueAddress, partition_of};
use crate::settings::manifest::{self, Binding};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest with QueueBindings, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Only this binding or pool [default: one policy for all in the file]
    name: Option<String>,
    /// The policy for this pool's pod. A member that assumes a role has its own, which its name gives
    #[arg(long, conflicts_with = "name")]
    pool: Option<String>,
    /// Only bindings of this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// The target of a queue's redrive policy, which a manifest does not show; may be repeated
    #[arg(long = "dead-letter-queue", value_parser = queue_arn, value_name = "URL|ARN")]
    dead_letter_queues: Vec<String>,
    /// Your own KMS key that encrypts a queue or its payloads; may be repeated
    #[arg(long = "kms-key", value_parser = key_arn, value_name = "ARN")]
    kms_keys: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut bindings = manifest::read(&args.file)?;
    let pool = choose(&mut bindings, &args)?;
    let mut roles = BTreeSet::new();
    if pool.is_some() {
        bindings.retain(|binding| {
            let Auth { secret_ref, assume_role, .. } = &binding.settings.auth;
            roles.extend(assume_role.iter().filter(|_| secret_ref.is_none()).map(|role| role.arn.clone()));
            let has_own_identity = secret_ref.is_some() || assume_role.is_some();
            if has_own_identity {
                eprintln!(
                    "note: {0} has an identity of its own; `iam-policy -f FILE {0}` prints its policy",
                    binding.name
                );
            }
            !has_own_identity
        });
    }

    let named_queue = |binding: &Binding| Some(binding.settings.failures.dead_letter_queue.as_ref()?.arn());
    if args.dead_letter_queues.is_empty() && bindings.iter().any(|binding| named_queue(binding).is_none()) {
        eprintln!("note: if a queue has a redrive policy, name its target with --dead-letter-queue");
    }
    for role in bindings.iter().filter_map(|binding| binding.settings.auth.assume_role.as_ref()) {
        eprintln!(
            "note: this is for {}; the pod's own identity needs sts:AssumeRole on it, and with EKS Pod Identity also \
             sts:TagSession, both in its own policy and in the role's trust policy",
            role.arn.escape_debug()
        );
    }
    let queues = bindings.iter().map(|binding| binding.settings.queue.arn()).collect();
    let dead_letters: BTreeSet<_> = bindings.iter().filter_map(named_queue).chain(args.dead_letter_queues).collect();
    let kms = ["kms:Decrypt"].into_iter().chain((!dead_letters.is_empty()).then_some("kms:GenerateDataKey"));
    let (buckets, emptied) = (bucket_arns(&bindings, |_| true), bucket_arns(&bindings, |payloads| payloads.delete));
    let objects_in = |buckets: &BTreeSet<String>| buckets.iter().map(|bucket| format!("{bucket}/*")).collect();
    let statements = [
        statement("Consume", &sqs(&[Receive, Delete, ChangeVisibility, Describe]), &queues),
        statement("DeadLetter", &sqs(&[Send, Describe]), &dead_letters),
        statement("ReadPayloads", &json!(["s3:GetObject"]), &objects_in(&buckets)),
        // Without this, S3 answers "denied" for an object that is missing.
        statement("NoticeMissingPayloads", &json!(["s3:ListBucket"]), &buckets),
        statement("DeletePayloads", &json!(["s3:DeleteObject"]), &objects_in(&emptied)),
        statement("AssumeRoles", &json!(["sts:AssumeRole", "sts:TagSession"]), &roles),
        statement("Encryption", &kms.collect(), &args.kms_keys.into_iter().collect()),
    ];
    let statements: Value = statements.into_iter().flatten().collect();
    print(&format!("{:#}\n", json!({"Version": "2012-10-17", "Statement": statements})))
}

/// Keeps the bindings that the arguments ask for. Gives the pool's name if they are a whole pool.
fn choose(bindings: &mut Vec<Binding>, args: &Args) -> anyhow::Result<Option<String>> {
    bindings.retain(|binding| binding.is_chosen_by(args.namespace.as_deref(), None));
    let names_a_binding = bindings.iter().any(|binding| Some(&binding.name) == args.name.as_ref());
    let pools: BTreeSet<_> = bindings.iter().map(|binding| binding.settings.pool.clone()).collect();
    let only_pool = pools.first().filter(|_| pools.len() == 1).cloned().flatten();
    let pool = args.pool.clone().or(args.name.clone()).or(only_pool).filter(|_| !names_a_binding);
    bindings.retain(|binding| match &pool {
        Some(_) => binding.settings.pool == pool,
        None => binding.is_chosen_by(None, args.name.as_deref()),
    });
    ensure!(!bindings.is_empty(), "{} holds no such binding or pool; check its name", args.file.display());
    let is_named = args.name.is_some() || args.pool.is_some();
    let is_one_namespace = bindings.iter().all(|binding| binding.namespace == bindings[0].namespace);
    ensure!(
        !is_named || is_one_namespace,
        "several namespaces have a binding or pool of that name; choose one with -n"
    );
    Ok(pool)
}

fn bucket_arns(bindings: &[Binding], counts: fn(&S3Payloads) -> bool) -> BTreeSet<String> {
    let mut arns = BTreeSet::new();
    for Binding { settings, .. } in bindings {
        let names = settings.s3_payloads.iter().filter(|payloads| counts(payloads)).flat_map(|each| &each.buckets);
        arns.extend(names.map(|name| format!("arn:{}:s3:::{name}", partition_of(&settings.queue.region))));
    }
    arns
}

fn queue_arn(text: &str) -> Result<String, String> {
    QueueAddress::parse(&QueueRef::of(text)).map(|queue| queue.arn()).map_err(|invalid| invalid.problem)
}

fn key_arn(text: &str) -> Result<String, &'static str> {
    let is_key = text.starts_with("arn:") && text.contains(":key/");
    is_key.then(|| text.into()).ok_or("IAM needs the key's ARN, as `aws kms describe-key` prints it")
}

fn sqs(operations: &[Operation]) -> Value {
    operations.iter().map(|operation| format!("sqs:{}", operation.action())).collect()
}

fn statement(id: &str, actions: &Value, resources: &BTreeSet<String>) -> Option<Value> {
    (!resources.is_empty()).then(|| json!({"Sid": id, "Effect": "Allow", "Action": actions, "Resource": resources}))
}
