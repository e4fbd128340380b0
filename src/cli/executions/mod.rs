//! `sqs-bridge executions`

mod hosts;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::hosts::Host;
use super::terminal::{age, json_line, printable, table};
use super::{Output, print};
use crate::api::field::http_url;
use crate::report::execution::{ADMIN_PORT, PATH, Search, Summary, Wait, is_digest, time_text};

/// A name that is a digest is shown by its start, which the other commands take too.
const SHORT_NAME: usize = 12;
const CELL_WIDTH: usize = 80;
const TEXT_WIDTH: usize = 500;
const SHOWN_EVENTS: usize = 30;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the latest executions, with what each is waiting for
    List {
        #[command(flatten)]
        common: Args,
        /// Only those with this status
        #[arg(long, ignore_case = true, value_parser = ["RUNNING", "SUCCEEDED", "FAILED", "TIMED_OUT", "STOPPED"])]
        status: Option<String>,
        /// At most this many
        #[arg(long, default_value_t = 50, value_name = "N")]
        limit: usize,
    },
    /// Show one execution, and the end of its history
    Show(One),
    /// Stop one execution. The messages of an asynchronous one go to the dead-letter queue
    Stop {
        #[command(flatten)]
        one: One,
        /// Why, for the history and the dead letter
        #[arg(long, default_value = "stopped with sqs-bridge executions stop")]
        reason: String,
    },
}

#[derive(clap::Args)]
pub struct Args {
    /// A binding's name, or the URL of a host's admin listener, such as http://127.0.0.1:9091
    #[arg(value_name = "BINDING|URL")]
    subject: String,
    /// The binding's namespace [default: that of the current kubectl context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The port of the hosts' --admin-listen
    #[arg(long, default_value_t = ADMIN_PORT, value_name = "PORT")]
    admin_port: u16,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
pub struct One {
    #[command(flatten)]
    common: Args,
    /// The execution's name or the start of it, its ARN, or the id of one of its messages
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    execution: String,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List { common, status, limit } => {
            let search = Search { status: status.map(|status| status.to_uppercase()), limit, ..Search::default() };
            let summaries: Vec<_> = common.search(search).await?.1.into_iter().map(|(_, summary)| summary).collect();
            if summaries.is_empty() {
                eprintln!("there are no such executions");
            }
            print(&if common.output == Output::Json { json_line(&json!(summaries)) } else { list_text(&summaries) })
        }
        Command::Show(one) => {
            let (host, summary) = one.find().await?;
            let query = format!("/history?IncludeExecutionData=false&ReverseOrder=true&MaxItems={SHOWN_EVENTS}");
            let mut history: Value = host.ask(Method::GET, &(path_of(&summary) + &query), &Value::Null).await?;
            let mut events = serde_json::from_value::<Vec<Value>>(history["Events"].take())?;
            events.reverse();
            print(&match one.common.output {
                Output::Json => json_line(&json!({"execution": summary, "events": events})),
                Output::Text => format!("{}\n{}", summary_text(&summary), events_text(&events)),
            })
        }
        Command::Stop { one, reason } => {
            let (host, summary) = one.find().await?;
            let error = json!({"ErrorType": "ExecutionStopped", "ErrorMessage": reason});
            let _: Value = host.ask(Method::POST, &(path_of(&summary) + "/stop"), &error).await?;
            print(&match one.common.output {
                Output::Json => json_line(&json!({"stopped": summary.arn})),
                Output::Text => format!("stopped {}\n", printable(&summary.name, CELL_WIDTH)),
            })
        }
    }
}

impl Args {
    /// Pods that share no state each have executions of their own, so all are asked. Each execution comes with the
    /// position of a host that knows it, and the latest is first.
    async fn search(&self, mut search: Search) -> Result<(Vec<Host>, Vec<(usize, Summary)>)> {
        let hosts = if self.subject.contains(':') {
            vec![Host::Address(
                http_url("", &self.subject).map_err(|invalid| anyhow!("the host's URL {}", invalid.problem))?,
            )]
        } else {
            let (hosts, queue) = hosts::of_binding(&self.subject, self.namespace.as_deref(), self.admin_port).await?;
            search.queue = Some(queue);
            hosts
        };
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let texts = [
            ("status", search.status),
            ("queue", search.queue),
            ("text", search.text),
            ("limit", Some(search.limit.to_string())),
        ];
        query.extend_pairs(texts.into_iter().filter_map(|(name, text)| Some((name, text?))));
        let path = format!("{PATH}?{}", query.finish());
        let answers =
            try_join_all(hosts.iter().map(|host| host.ask::<Vec<Summary>>(Method::GET, &path, &Value::Null))).await?;
        let with_host = |(host, summaries): (usize, Vec<_>)| summaries.into_iter().map(move |summary| (host, summary));
        let mut found: Vec<(_, Summary)> = answers.into_iter().enumerate().flat_map(with_host).collect();
        found.sort_by(|(_, a), (_, b)| (b.started, &b.arn).cmp(&(a.started, &a.arn)));
        found.dedup_by(|(_, a), (_, b)| a.arn == b.arn);
        found.truncate(search.limit);
        Ok((hosts, found))
    }
}

impl One {
    /// Finds the execution. If several have its name, that is the latest, unless an ARN is given.
    async fn find(&self) -> Result<(Host, Summary)> {
        const CANDIDATES: usize = 20;
        let name_in_arn = self.execution.rsplit('/').nth(1);
        let text = name_in_arn.unwrap_or(&self.execution);
        let (mut hosts, mut found) =
            self.common.search(Search { text: Some(text.into()), limit: CANDIDATES, ..Search::default() }).await?;
        found.retain(|(_, summary)| name_in_arn.is_none() || summary.arn == self.execution);
        if found.iter().any(|(_, summary)| summary.name == text) {
            found.retain(|(_, summary)| summary.name == text);
        }
        let is_meant =
            |(_, summary): &(usize, Summary)| summary.name == found[0].1.name || !summary.name.starts_with(text);
        ensure!(found.iter().all(is_meant), "several executions' names start with {text}; give more of it");
        let (host, summary) = found
            .into_iter()
            .next()
            .with_context(|| format!("no execution has the name or message {text}; see `executions list`"))?;
        Ok((hosts.swap_remove(host), summary))
    }
}

fn path_of(summary: &Summary) -> String {
    format!("/2025-12-01/durable-executions/{}", utf8_percent_encode(&summary.arn, NON_ALPHANUMERIC))
}

fn list_text(summaries: &[Summary]) -> String {
    let mut rows = vec![["NAME", "STATUS", "AGE", "MESSAGES", "STEP", "WAITS FOR", "UNTIL"].map(String::from)];
    for Summary { name, status, started, message_ids, step, wait, .. } in summaries {
        let more = if message_ids.len() > 1 { format!(" and {} more", message_ids.len() - 1) } else { String::new() };
        let cells = [
            if is_digest(name) { name[..SHORT_NAME].into() } else { name.clone() },
            status.clone(),
            age((UNIX_EPOCH + Duration::from_millis(*started)).elapsed().unwrap_or_default()),
            message_ids.first().cloned().unwrap_or_default() + &more,
            step.clone().unwrap_or_default(),
            wait.as_ref().map(|wait| wait.what.clone()).unwrap_or_default(),
            wait.as_ref().and_then(Wait::until_text).unwrap_or_default(),
        ];
        rows.push(cells.map(|cell| printable(&cell, CELL_WIDTH)));
    }
    if summaries.is_empty() { String::new() } else { table(&rows) }
}

fn summary_text(summary: &Summary) -> String {
    let (summary, wait) = (summary.clone(), summary.wait.as_ref());
    let fields = [
        ("name", Some(summary.name)),
        ("arn", Some(summary.arn)),
        ("status", Some(summary.status)),
        ("started", Some(time_text(summary.started))),
        ("ended", summary.ended.map(time_text)),
        ("messages", Some(summary.message_ids.join(" ")).filter(|ids| !ids.is_empty())),
        ("step", summary.step),
        ("waits for", wait.map(|wait| wait.what.clone())),
        ("until", wait.and_then(Wait::until_text)),
        ("callback id", wait.and_then(|wait| wait.callback_id.clone())),
        ("error", summary.error),
    ];
    let row = |(name, text): (&str, Option<String>)| Some([format!("{name}:"), printable(&text?, TEXT_WIDTH)]);
    table(&fields.into_iter().filter_map(row).collect::<Vec<_>>())
}

fn events_text(events: &[Value]) -> String {
    let row = |event: &Value| {
        let time = time_text((event["EventTimestamp"].as_f64().unwrap_or_default() * 1000.0) as u64);
        let [kind, name] =
            ["EventType", "Name"].map(|field| printable(event[field].as_str().unwrap_or_default(), CELL_WIDTH));
        [event["EventId"].as_u64().unwrap_or_default().to_string(), time, kind, name]
    };
    table(
        &[["EVENT", "TIME", "TYPE", "NAME"].map(String::from)]
            .into_iter()
            .chain(events.iter().map(row))
            .collect::<Vec<_>>(),
    )
}
