//! Every kind of reply, sent as raw bytes, and what the binary then deletes.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Bridge, Sqs, bodies, eventually, metric_in};

const NONE: &str = "";
const ALL: &str = "abc";
/// All stay, and are tried again without a second receive.
const HELD: &str = "held";

const OK: &str = "200 OK";
const HTML: &str = "200 OK\r\nContent-Type: text/html; charset=utf-8";
const RETURNED: &str = "200 OK\r\nX-Sqs-Bridge-Handler: returned";
const THROWN: &str = r#"{"errorMessage": "boom", "errorType": "Error", "trace": []}"#;

/// The status line with any headers, the body, and which of the messages a, b and c stay in the
/// queue with `reportBatchItemFailures` true, false and unset. `$B` is b's message id.
#[rustfmt::skip]
const REPLIES: &[(&str, &str, &str, &str, &str)] = &[
    // Lambda's partial batch response.
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": "$B"}]}"#, "b", "b", "b"),
    (OK, "{}", NONE, NONE, NONE),
    (OK, r#"{"batchItemFailures": []}"#, NONE, NONE, NONE),
    (OK, r#"{"batchItemFailures": null}"#, NONE, NONE, NONE),
    (OK, "null", NONE, NONE, NONE),
    (OK, "", NONE, NONE, NONE),
    ("204 No Content", "", NONE, NONE, NONE),
    (OK, "\u{feff}{}\r\n", NONE, NONE, NONE),
    (OK, "OK", ALL, NONE, NONE),
    (OK, r#"{"batchItemFailures": [{"foo": "notvalid"}]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": ""}]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": null}]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": "$B"}, {"itemIdentifier": "other"}]}"#, ALL, ALL, ALL),
    (OK, r#"{"statusCode": 500}"#, NONE, NONE, ALL),
    (OK, r#"{"BatchItemFailures": [{"ItemIdentifier": "$B"}]}"#, ALL, ALL, ALL),
    (OK, r#"{"batch_item_failures": [{"item_identifier": "$B"}]}"#, ALL, ALL, ALL),
    (OK, r#""success""#, ALL, NONE, NONE),
    (OK, "42", ALL, NONE, NONE),
    (OK, "true", ALL, NONE, NONE),
    (OK, "[]", ALL, NONE, NONE),
    (OK, r#""{\"batchItemFailures\": [{\"itemIdentifier\": \"$B\"}]}""#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": ["$B"]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [["$B"]]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": 1}]}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": "$B"}"#, ALL, ALL, ALL),
    (OK, r#"{"batchItemFailures": [{"itemIdentifier": "$B", "x": 1}, {"itemIdentifier": "$B"}], "y": 2}"#, "b", "b", "b"),
    // What ordinary apps say of a success.
    (HTML, "OK", ALL, NONE, NONE),
    (HTML, "<p>Hello, World!</p>", ALL, NONE, NONE),
    (OK, "[OK] stored 3 orders, 0 errors", ALL, NONE, NONE),
    (OK, "[null, null, null]", ALL, NONE, NONE),
    (OK, r#"{"ok": true, "errorMessage": ""}"#, NONE, NONE, NONE),
    (OK, r#"{"status": "ok", "failed": 0, "errors": [ ], "order": {"status": "failed"}}"#, NONE, NONE, NONE),
    (OK, r#"{"statusCode": 200, "body": "\"Hello from Lambda!\""}"#, NONE, NONE, NONE),
    (OK, r#""{\"batchItemFailures\": []}""#, ALL, ALL, NONE),
    (OK, r#"{"batchItemFailures": [], "processed": ["$B"]}"#, NONE, NONE, NONE),
    // What may be a failure, or another server's reply.
    (HTML, "<!DOCTYPE html>\n<HTML><body>Sign in</body></HTML>", ALL, NONE, ALL),
    (OK, r#"{"ok": tr"#, ALL, NONE, ALL),
    (OK, "{'ok': True}", ALL, NONE, ALL),
    (OK, r#"["$B"]"#, ALL, NONE, ALL),
    (OK, "could not store message-$B.", ALL, NONE, ALL),
    (OK, r#"{"retry": ["$B"]}"#, NONE, NONE, ALL),
    (OK, "false", ALL, NONE, ALL),
    (OK, "Error: no database", ALL, NONE, ALL),
    (OK, r#"{"success": false}"#, NONE, NONE, ALL),
    (OK, r#"{"error": "no database"}"#, NONE, NONE, ALL),
    (OK, r#""{\"status\": \"FAILED\"}""#, ALL, NONE, ALL),
    (OK, r#"[{"status": "fulfilled"}, {"status": "rejected"}]"#, ALL, NONE, ALL),
    // A handler that returned under `sqs-bridge host`.
    (RETURNED, r#""{\"errorType\": \"none\"}""#, ALL, NONE, ALL),
    (RETURNED, r#"[{"messageId": "$B", "body": "errorType"}]"#, ALL, NONE, ALL),
    (RETURNED, THROWN, ALL, NONE, ALL),
    (RETURNED, r#"{"batchItemFailures": [{"itemIdentifier": "$B"}]}"#, "b", "b", "b"),
    // Service meshes.
    ("504 Gateway Timeout\r\nl5d-proxy-error: logical service 10.0.0.1:80: service in fail-fast", "", HELD, HELD, HELD),
    ("502 Bad Gateway\r\nl5d-proxy-error: error trying to connect: Connection refused", "", HELD, HELD, HELD),
    ("502 Bad Gateway\r\nl5d-proxy-error: connection closed before message completed", "", ALL, ALL, ALL),
    ("503 Service Unavailable", "no healthy upstream", HELD, HELD, HELD),
    ("503 Service Unavailable", "upstream connect error or disconnect/reset before headers. reset reason: overflow", HELD, HELD, HELD),
    ("503 Service Unavailable", "upstream connect error or disconnect/reset before headers. reset reason: connection termination", ALL, ALL, ALL),
    // Lambda's Invoke API.
    ("200 OK\r\nX-Amz-Function-Error: Unhandled", THROWN, ALL, ALL, ALL),
    ("200 OK\r\nX-Amz-Function-Error: Unhandled", r#"{"errorType": "Sandbox.Timedout"}"#, ALL, ALL, ALL),
    ("200 OK\r\nX-Amz-Function-Error: Unhandled", r#"{"errorType": "Runtime.ExitError"}"#, ALL, ALL, ALL),
    ("200 OK\r\nX-Amz-Function-Error: Unhandled", "{}", ALL, ALL, ALL),
    ("429 Too Many Requests", r#"{"Type": "User"}"#, HELD, HELD, HELD),
    // The Runtime Interface Emulator, plain and managed.
    (OK, THROWN, ALL, ALL, ALL),
    (OK, r#"{"errorMessage": "boom"}"#, ALL, ALL, ALL),
    (OK, "Task timed out after 3.00 seconds", ALL, ALL, ALL),
    ("502 Bad Gateway", "", ALL, ALL, ALL),
    ("hang up", "", ALL, ALL, ALL),
    ("200 OK\r\nError-Type: Function.Unknown", THROWN, ALL, ALL, ALL),
    ("200 OK\r\nError-Type: Sandbox.Timedout", "", ALL, ALL, ALL),
    ("500 Internal Server Error\r\nError-Type: Runtime.ExitError", "{}", ALL, ALL, ALL),
    ("400 Bad Request\r\nError-Type: Runtime.Unavailable", "{}", HELD, HELD, HELD),
    // Any HTTP server. Reply 1 is a success, should a redirect be followed.
    ("301 Moved Permanently\r\nLocation: /1", "", ALL, ALL, ALL),
    ("302 Found\r\nLocation: /1", "", ALL, ALL, ALL),
    ("307 Temporary Redirect\r\nLocation: /1", "", ALL, ALL, ALL),
    ("400 Bad Request", "{}", ALL, ALL, ALL),
    ("403 Forbidden", "{}", ALL, ALL, ALL),
    ("404 Not Found", "{}", ALL, ALL, ALL),
    ("500 Internal Server Error", "{}", ALL, ALL, ALL),
    ("503 Service Unavailable", "", HELD, HELD, HELD),
    ("reset", "", ALL, ALL, ALL),
    ("cut short", "{}", ALL, ALL, ALL),
    ("no length", "", ALL, ALL, ALL),
    ("no length", r#"{"errorTy"#, ALL, ALL, ALL),
    ("no length", "{}", NONE, NONE, NONE),
    ("endless", "", ALL, ALL, ALL),
    ("silence", "", ALL, ALL, ALL),
];

async fn answer(stream: TcpStream) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    let number_after =
        |text| head.split(text).nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap();
    let mut event = vec![0; number_after("content-length: ")];
    stream.read_exact(&mut event).await?;
    let event: Value = serde_json::from_slice(&event)?;
    let (status, body, ..) = REPLIES[number_after("POST /")];
    let body = body.replace("$B", event["Records"][1]["messageId"].as_str().unwrap());
    let reply = match status {
        "hang up" => return Ok(()),
        "reset" => return stream.get_ref().set_zero_linger(),
        "silence" => return stream.read_u8().await.map(drop),
        "cut short" => format!("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n{body}"),
        "no length" => format!("HTTP/1.0 200 OK\r\n\r\n{body}"),
        "endless" => {
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n").await?;
            loop {
                stream.write_all(&[b' '; 65536]).await?;
            }
        }
        _ => format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
    };
    stream.write_all(reply.as_bytes()).await
}

#[tokio::test]
async fn each_reply_deletes_exactly_what_it_shows_to_be_done() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    let sqs = Sqs::start().await;
    for (column, setting) in [Some(true), Some(false), None].into_iter().enumerate() {
        let name = |index: usize| format!("reply-{index}-{column}");
        let binding = |index: usize| {
            sqs.queue(&name(index), &["a", "b", "c"]);
            let timeout = if REPLIES[index].0 == "silence" { "5s" } else { "5m" };
            let target = json!({"url": format!("http://{address}/{index}"), "timeout": timeout});
            sqs.binding(&name(index), json!({"target": target, "reportBatchItemFailures": setting}))
        };
        let bridge = Bridge::run(&(0..REPLIES.len()).map(binding).collect::<Vec<_>>()).await;

        // The page is long, so it is fetched again only for a case that has not settled.
        let mut page = bridge.get("/metrics").await.1;
        for (index, &(status, body, on, off, unset)) in REPLIES.iter().enumerate() {
            let (name, expected) = (name(index), [on, off, unset][column]);
            let case = format!("{status:?} with {body:?}, reportBatchItemFailures {setting:?}");
            eventually(&format!("{case} is settled"), async || {
                let metric = |metric| metric_in(&page, metric, &name);
                let is_settled = match expected {
                    HELD => metric("invoked_events_total") >= 6,
                    _ => metric("failed_invoke_events_total") + metric("number_of_messages_deleted_total") >= 3,
                };
                if !is_settled {
                    page = bridge.get("/metrics").await.1;
                }
                is_settled
            })
            .await;
            assert_eq!(bodies(&sqs.broker.queue(&name).unwrap()).concat(), expected.replace(HELD, ALL), "{case}");
        }
        // An older page could miss a second receive.
        let page = bridge.get("/metrics").await.1;
        for (index, reply) in REPLIES.iter().enumerate() {
            let received = metric_in(&page, "number_of_messages_received_total", &name(index));
            assert_eq!(received, 3, "{reply:?}, reportBatchItemFailures {setting:?}");
        }
        if setting == Some(true) {
            let plain_ok = REPLIES.iter().position(|(_, body, ..)| *body == "OK").unwrap();
            assert!(bridge.shows(&name(plain_ok), "BadReply").await.contains("remove reportBatchItemFailures"));
        }
        assert!(!bridge.log().contains("boom"), "a reply's text reached the log");
    }
}
