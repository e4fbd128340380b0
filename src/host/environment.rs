//! The variables that Lambda gives a handler. Whatever the pod sets itself stands.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::memory_limit;
use crate::queue::DEFAULT_REGION;
use crate::queue::partition_of;

const DEFAULT_ACCOUNT: &str = "000000000000";
const DEFAULT_MEMORY_MIB: u64 = 1024;

pub struct Environment {
    pub function_name: String,
    pub function_arn: String,
    pub variables: BTreeMap<&'static str, String>,
}

impl Environment {
    pub fn of_this_process(workers: usize) -> anyhow::Result<Self> {
        let (function_name, region) = (own("AWS_LAMBDA_FUNCTION_NAME").unwrap_or("function".into()), region());
        let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure!(is_name(&function_name), "AWS_LAMBDA_FUNCTION_NAME may have only letters, digits, - and _");
        ensure!(is_name(&region), "AWS_REGION must be a Region's code, such as eu-west-1");
        // Node and .NET size their heaps by this, so all workers together must fit the container.
        let memory_mib = memory_limit::of_this_process().map(|bytes| ((bytes >> 20) / workers as u64).max(1));
        let defaults = [
            ("AWS_LAMBDA_FUNCTION_NAME", function_name.clone()),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".into()),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory_mib.unwrap_or(DEFAULT_MEMORY_MIB).to_string()),
            ("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand".into()),
            ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{function_name}")),
            ("AWS_LAMBDA_LOG_STREAM_NAME", own("HOSTNAME").unwrap_or("host".into())),
            ("AWS_REGION", region.clone()),
            ("AWS_DEFAULT_REGION", region.clone()),
            ("LAMBDA_TASK_ROOT", std::env::current_dir()?.to_string_lossy().into()),
        ];
        // What the handler says to its host must not go through a proxy.
        let bypass = own("no_proxy")
            .or_else(|| own("NO_PROXY"))
            .map_or("127.0.0.1".into(), |hosts| if hosts == "*" { hosts } else { hosts + ",127.0.0.1" });
        let forced = ["no_proxy", "NO_PROXY"].map(|name| (name, bypass.clone()));
        Ok(Self {
            variables: defaults.into_iter().filter(|(name, _)| own(name).is_none()).chain(forced).collect(),
            function_arn: format!(
                "arn:{}:lambda:{region}:{}:function:{function_name}",
                partition_of(&region),
                account()?
            ),
            function_name,
        })
    }
}

pub fn region() -> String {
    own("AWS_REGION").or_else(|| own("AWS_DEFAULT_REGION")).unwrap_or(DEFAULT_REGION.into())
}

fn account() -> anyhow::Result<String> {
    let is_account = |text: &str| text.len() == 12 && text.bytes().all(|c| c.is_ascii_digit());
    if let Some(account) = own("AWS_ACCOUNT_ID") {
        ensure!(is_account(&account), "AWS_ACCOUNT_ID must be 12 digits; in YAML, put them in quotes");
        return Ok(account);
    }
    let role = own("AWS_ROLE_ARN").unwrap_or_default();
    Ok(role.split(':').nth(4).filter(|account| is_account(account)).unwrap_or(DEFAULT_ACCOUNT).into())
}

fn own(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
