//! The commands with which to send to an embedded queue, and to read its dead letters.

use serde_json::{Value, json};

use crate::cli::terminal::json_line;
use crate::emulator::REGION;
use crate::filter::Filters;
use crate::settings::Settings;

const DUMMY_KEYS: &str = "AWS_ACCESS_KEY_ID=dev AWS_SECRET_ACCESS_KEY=dev";

pub fn how_to_use(settings: &Settings) -> String {
    let queue = &settings.queue;
    let mut samples = settings.filters.examples().chain([json!({})]).map(|record| Sample::like(&record));
    let (message, caveat) = match samples.find(|message| message.passes(&settings.filters)) {
        Some(message) => (message, ""),
        None => (Sample::like(&json!({})), ", after changing the message to match a filter"),
    };
    let mut options = message.options();
    if queue.is_fifo() {
        options += " --message-group-id 1 --message-deduplication-id $RANDOM";
    }
    let mut text = format!(
        "To send to {}{caveat}:\n\n  {DUMMY_KEYS} aws sqs send-message --region {REGION} \\\n    \
         --endpoint-url {} --queue-url {} \\\n    {options}\n\n",
        queue.name,
        queue.endpoint.as_deref().unwrap_or_default(),
        queue.url,
    );
    if let (Some(dead_letters), Some(attempts)) =
        (&settings.failures.dead_letter_queue, settings.failures.maximum_attempts)
    {
        text += &format!(
            "A message that fails on try {attempts} goes to a dead-letter queue. To read that:\n\n  \
             {DUMMY_KEYS} sqs-bridge dlq peek {}\n\n",
            dead_letters.url
        );
    }
    text
}

struct Sample {
    body: Value,
    /// The names and values of the message's attributes.
    attributes: Vec<(String, String)>,
}

impl Sample {
    /// Most handlers parse their body as JSON, so it is JSON unless the record has plain text.
    fn like(record: &Value) -> Self {
        let mut body = record.get("body").cloned().unwrap_or(json!({}));
        if let Some(fields) = body.as_object_mut() {
            fields.entry("id").or_insert(1.into());
        }
        let attribute = |(name, value): (&String, &Value)| {
            (name.clone(), value["stringValue"].as_str().unwrap_or("example").into())
        };
        Self {
            body,
            attributes: record["messageAttributes"].as_object().into_iter().flatten().map(attribute).collect(),
        }
    }

    fn body_text(&self) -> String {
        self.body.as_str().map_or_else(|| self.body.to_string(), |text| text.replace(char::is_control, " "))
    }

    /// Records and SQS's API spell an attribute's two fields differently.
    fn attributes(&self, [value_field, type_field]: [&str; 2]) -> Value {
        self.attributes.iter().map(|(name, text)| (name, json!({value_field: text, type_field: "String"}))).collect()
    }

    fn passes(&self, filters: &Filters) -> bool {
        let metadata =
            json!({"eventSource": "aws:sqs", "messageAttributes": self.attributes(["stringValue", "dataType"])});
        filters.pass(|| self.body_text().into(), || metadata.to_string())
    }

    fn options(&self) -> String {
        let quote = |text: String| format!("'{}'", text.trim_end_matches('\n').replace('\'', r"'\''"));
        let body = if self.body.is_string() { self.body_text() } else { json_line(&self.body) };
        let mut options = format!("--message-body {}", quote(body));
        if !self.attributes.is_empty() {
            options +=
                &format!(" --message-attributes {}", quote(json_line(&self.attributes(["StringValue", "DataType"]))));
        }
        options
    }
}
