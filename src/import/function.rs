//! Lambda functions, as `aws lambda list-functions` and `get-function` describe them.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{export, names};

/// The longest `target.timeout`, in seconds.
pub const LONGEST_CALL: u64 = 11 * 3600;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Function {
    pub function_arn: String,
    pub timeout: u32,
    pub role: Option<String>,
    pub runtime: Option<String>,
    pub handler: Option<String>,
    package_type: Option<String>,
    memory_size: Option<u32>,
    ephemeral_storage: Option<Storage>,
    architectures: Option<Vec<String>>,
    environment: Option<Environment>,
    image_config_response: Option<ImageConfigResponse>,
    pub durable_config: Option<DurableConfig>,
    pub logging_config: Option<LoggingConfig>,
    pub layers: Option<Vec<Attachment>>,
    pub file_system_configs: Option<Vec<Attachment>>,
    pub vpc_config: Option<VpcConfig>,
    /// What `get-function` adds. It is absent if the function is only known from `list-functions`.
    #[serde(skip)]
    pub details: Option<Details>,
}

/// What only `get-function` shows.
pub struct Details {
    pub image: Option<String>,
    pub reserved_concurrency: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Storage {
    size: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Environment {
    // Not strings, as the error for another type would quote the value, which may be a secret.
    variables: Option<BTreeMap<String, Value>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfigResponse {
    image_config: Option<ImageConfig>,
}

/// What the function sets in place of its image's own settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    pub entry_point: Vec<String>,
    pub command: Vec<String>,
    pub working_directory: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DurableConfig {
    pub execution_timeout: Option<u32>,
    pub retention_period_in_days: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LoggingConfig {
    pub log_format: Option<String>,
    pub application_log_level: Option<String>,
}

/// A layer or a file system.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Attachment {
    pub arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VpcConfig {
    pub subnet_ids: Option<Vec<String>>,
    pub security_group_ids: Option<Vec<String>>,
}

impl Function {
    fn parse(entry: &Value) -> Result<Self> {
        let configuration = entry.get("Configuration").unwrap_or(entry);
        let arn = configuration["FunctionArn"].as_str().unwrap_or_default();
        ensure!(!arn.is_empty(), "is not the output of `aws lambda list-functions` or `get-function`");
        let mut function: Self = serde_path_to_error::deserialize(configuration)
            .map_err(|error| anyhow!("the function {}: {error}; export it again", names::function(arn)))?;
        function.function_arn = arn.trim_end_matches(":$LATEST").into();
        function.details = entry.get("Configuration").map(|_| Details {
            image: entry["Code"]["ImageUri"].as_str().map(str::to_owned),
            reserved_concurrency: entry["Concurrency"]["ReservedConcurrentExecutions"].as_u64(),
        });
        Ok(function)
    }

    /// The longest that a call can take, in seconds. A mapping waits for a durable function's whole execution.
    pub fn longest_run(&self) -> u64 {
        self.durable_config.as_ref().and_then(|config| config.execution_timeout).unwrap_or(self.timeout).into()
    }

    /// The field of its ARN at this position, where `arn` is at 0.
    fn arn_field(&self, position: usize) -> Option<&str> {
        self.function_arn.split(':').nth(position).filter(|field| !field.is_empty())
    }

    pub fn region(&self) -> Option<&str> {
        self.arn_field(3)
    }

    pub fn account(&self) -> Option<&str> {
        self.arn_field(4)
    }

    /// The function's name, with no alias or version.
    pub fn name(&self) -> &str {
        self.arn_field(6).unwrap_or(&self.function_arn)
    }

    pub fn is_image(&self) -> bool {
        self.package_type.as_deref() == Some("Image")
    }

    pub fn is_durable(&self) -> bool {
        self.durable_config.is_some()
    }

    pub fn memory_mib(&self) -> u32 {
        self.memory_size.unwrap_or(128)
    }

    pub fn temporary_storage_mib(&self) -> u32 {
        self.ephemeral_storage.as_ref().map_or(512, |storage| storage.size)
    }

    /// The function's architecture, as Kubernetes and Docker name it.
    pub fn architecture(&self) -> &'static str {
        if self.architectures.iter().flatten().any(|name| name == "arm64") { "arm64" } else { "amd64" }
    }

    pub fn image_config(&self) -> ImageConfig {
        self.image_config_response.as_ref().and_then(|response| response.image_config.clone()).unwrap_or_default()
    }

    /// The function's own environment variables.
    pub fn variables(&self) -> Result<BTreeMap<&str, &str>> {
        let Some(Environment { variables, error }) = &self.environment else { return Ok(BTreeMap::new()) };
        ensure!(error.is_none(), "its environment is encrypted, and not in the export; export it with kms:Decrypt");
        let mut texts = BTreeMap::new();
        for (name, value) in variables.iter().flatten() {
            let text = value.as_str().ok_or_else(|| anyhow!("its variable {name} is not text; export it as JSON"))?;
            texts.insert(name.as_str(), text);
        }
        Ok(texts)
    }
}

#[derive(Default)]
pub struct Functions {
    by_arn: HashMap<String, Function>,
    /// Where several accounts or Regions have a function of one name, the ARN of the one that runs longest.
    arns_by_name: HashMap<String, String>,
}

impl Functions {
    pub fn add(&mut self, documents: &[Value]) -> Result<()> {
        for entry in export::entries(documents, "Functions")? {
            let function = Function::parse(entry)?;
            let arn = function.function_arn.clone();
            if function.details.is_none() && self.by_arn.get(&arn).is_some_and(|known| known.details.is_some()) {
                continue;
            }
            let rank = |function: &Function| (function.longest_run(), function.function_arn.clone());
            let chosen = self.arns_by_name.entry(names::function(&arn).into()).or_insert_with(|| arn.clone());
            if self.by_arn.get(chosen).is_some_and(|other| rank(other) < rank(&function)) {
                chosen.clone_from(&arn);
            }
            self.by_arn.insert(arn, function);
        }
        Ok(())
    }

    /// An alias or version that is not listed has the settings of its function.
    pub fn find(&self, arn: &str) -> Option<&Function> {
        self.find_exactly(arn).or_else(|| self.find_exactly(arn.rsplit_once(':')?.0))
    }

    pub fn find_exactly(&self, arn: &str) -> Option<&Function> {
        let arn = arn.trim_end_matches(":$LATEST");
        self.by_arn.get(self.arns_by_name.get(arn).map_or(arn, String::as_str))
    }

    /// It belongs to the function as a whole, so the export of an alias does not show it.
    pub fn reserved_concurrency(&self, function: &Function) -> Reserved {
        let unqualified: Vec<_> = function.function_arn.split(':').take(7).collect();
        let exports = [Some(function), self.by_arn.get(&unqualified.join(":"))];
        let details = exports.map(|function| function.and_then(|function| function.details.as_ref()));
        match details.iter().flatten().find_map(|details| details.reserved_concurrency) {
            Some(calls) => Reserved::Calls(calls),
            None if details[1].is_some() => Reserved::None,
            None => Reserved::Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reserved {
    Unknown,
    None,
    Calls(u64),
}
