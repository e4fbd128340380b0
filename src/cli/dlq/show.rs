//! What the `dlq` commands print.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::cli::terminal::{age, printable, table};
use crate::dlq::{Letter, Origin, Stay, Tally};

/// Codes come from letters, so there could be any number of them.
const MAX_GROUPS: usize = 200;
const NAME_WIDTH: usize = 80;
const TEXT_WIDTH: usize = 100;
const BODY_WIDTH: usize = 2000;

struct Group {
    count: usize,
    oldest: Option<SystemTime>,
    example: String,
}

/// The letters, grouped by code, origin and source.
#[derive(Default)]
pub struct Summary(BTreeMap<(String, Origin, String), Group>);

impl Summary {
    pub fn add(&mut self, letter: &Letter) {
        let source = letter.failure.source_arn.rsplit(':').next().unwrap_or_default();
        let mut key = (printable(&letter.failure.code, NAME_WIDTH), letter.origin, printable(source, NAME_WIDTH));
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            key = ("(others)".into(), Origin::Unknown, String::new());
        }
        let sent = letter.message.sent_at();
        let first = || Group { count: 0, oldest: sent, example: printable(&letter.failure.message, TEXT_WIDTH) };
        let group = self.0.entry(key).or_insert_with(first);
        (group.count, group.oldest) = (group.count + 1, group.oldest.min(sent));
    }

    fn largest_first(&self) -> Vec<(&(String, Origin, String), &Group)> {
        let mut groups: Vec<_> = self.0.iter().collect();
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));
        groups
    }

    pub fn text(&self) -> String {
        let mut rows = vec![["COUNT", "CODE", "LEFT BY", "SOURCE", "OLDEST", "EXAMPLE"].map(String::from)];
        for ((code, origin, source), Group { count, oldest, example }) in self.largest_first() {
            let oldest = oldest.and_then(|time| time.elapsed().ok()).map(age).unwrap_or_default();
            rows.push([
                count.to_string(),
                code.clone(),
                format!("{origin:?}"),
                source.clone(),
                oldest,
                example.clone(),
            ]);
        }
        if self.0.is_empty() { String::new() } else { table(&rows) }
    }

    /// Names a setting that would have given a reason to the letters that lack one. It is empty if there is none.
    pub fn advice(&self) -> &'static str {
        if !self.0.keys().any(|(_, origin, _)| *origin == Origin::Sqs) {
            return "";
        }
        "Letters that SQS moved do not say why they failed. To keep the reason, set retry.maximumAttempts to the queue's \
         maxReceiveCount or less.\n"
    }

    pub fn json(&self) -> Value {
        let each = self.largest_first().into_iter().map(|((code, origin, source), group)| {
            json!({
                "count": group.count,
                "code": code,
                "origin": origin,
                "source": source,
                "oldest": timestamp(group.oldest),
                "example": group.example,
            })
        });
        each.collect()
    }
}

fn timestamp(time: Option<SystemTime>) -> Option<String> {
    Some(format!("{:.0}", k8s_openapi::jiff::Timestamp::try_from(time?).ok()?))
}

pub fn letter_json(Letter { message, origin, failure }: &Letter) -> Value {
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    json!({
        "messageId": message.message_id,
        "sourceMessageId": known(&failure.message_id),
        "sent": timestamp(message.sent_at()),
        "origin": origin,
        "code": failure.code,
        "message": known(&failure.message),
        "requestId": known(&failure.request_id),
        "sourceArn": known(&failure.source_arn),
        "group": message.group(),
        "messageAttributes": message.message_attributes,
        "body": message.body.text(),
    })
}

pub fn letter_text(letter: &Letter) -> String {
    let json = letter_json(letter);
    let fields = [
        "messageId",
        "sourceMessageId",
        "sent",
        "origin",
        "code",
        "message",
        "requestId",
        "sourceArn",
        "group",
        "body",
    ];
    let row = |name: &str| Some([format!("{name}:"), printable(json[name].as_str()?, BODY_WIDTH)]);
    table(&fields.into_iter().filter_map(row).collect::<Vec<_>>()) + "\n"
}

/// Why letters stay, a line for each cause.
pub fn stayed(tally: &Tally) -> String {
    let line = |(cause, count): (&Stay, &usize)| {
        let why = match cause {
            Stay::NotSelected => "do not match the selection",
            Stay::OtherQueue => "came from other queues",
            Stay::TooNew => "arrived after the start",
            Stay::NoDestination => "name no source that exists in this account; pass --to QUEUE to move them",
            Stay::BehindAnother => "are behind a letter that stays in their group",
            Stay::SendFailed => "were not taken by their destination",
        };
        format!("{count} {why}\n")
    };
    tally.stayed.iter().map(line).collect()
}
