//! HTTPS, and headers from Secrets.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use sqs_bridge::queue::Outgoing;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Bridge, Function, Sqs, bodies, eventually, write_file};

#[tokio::test]
async fn an_https_function_is_called_only_once_its_certificate_is_trusted() {
    let certificate = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (real, other) = (certificate(), certificate());
    let key = PrivateKeyDer::Pkcs8(real.signing_key.serialize_der().into());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_no_client_auth().with_single_cert(vec![real.cert.der().clone()], key).unwrap(),
    ));
    let function = Function::start().await;
    let (listener, plain) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), function.server.address);
    let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?).await
            });
        }
    });

    let (sqs, mounts) = (Sqs::start().await, tempfile::tempdir().unwrap());
    let queue = sqs.queue("tls", &["a"]);
    let ca = mounts.path().join("configmaps/trust/ca.crt");
    write_file(&ca, &other.cert.pem());
    let binding = sqs.binding("tls", json!({"target": {"url": url, "caRef": {"configMapName": "trust"}}}));
    let bridge = Bridge::run_with(&[binding], |command| command.arg("--mounts").arg(mounts.path())).await;
    assert!(bridge.shows("tls", "TargetUnreachable").await.contains("certificate"));
    assert_eq!(bodies(&queue), ["a"]);

    write_file(&ca, &real.cert.pem());
    eventually("the message is done", async || bodies(&queue).is_empty()).await;
    assert_eq!(bridge.metric("number_of_messages_received_total", "tls").await, 1);
}

#[tokio::test]
async fn a_secret_header_is_waited_for_rotated_and_never_shown() {
    let (sqs, function, mounts) = (Sqs::start().await, Function::start().await, tempfile::tempdir().unwrap());
    let queue = sqs.queue("headers", &["confidential body"]);
    let headers = json!([
        {"name": "X-Team", "value": "shop"},
        {"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}},
    ]);
    let binding = sqs.binding("headers", json!({"target": {"url": function.url, "headers": headers}}));
    let bridge =
        Bridge::run_with(&[binding], |command| command.arg("--mounts").arg(mounts.path()).env("RUST_LOG", "trace"))
            .await;
    assert!(bridge.shows("headers", "SecretUnusable").await.contains("key token of Secret api"));
    assert_eq!(bridge.get("/readyz").await.0, 503);
    assert_eq!(bridge.metric("number_of_messages_received_total", "headers").await, 0);

    for token in ["Bearer confidential-1", "Bearer confidential-2"] {
        write_file(&mounts.path().join("secrets/api/token"), &format!("{token}\r\n"));
        eventually("the token is used", async || {
            queue.send(Outgoing::new("confidential body")).unwrap();
            function.last_header("authorization").as_deref() == Some(token)
        })
        .await;
    }
    assert_eq!(function.last_header("x-team").as_deref(), Some("shop"));
    assert_eq!(bridge.get("/readyz").await.0, 200);
    let shown = [bridge.log(), bridge.get("/status").await.1, bridge.get("/metrics").await.1].concat();
    assert!(!shown.contains("confidential") && !shown.contains("FROM-ENVIRONMENT"));
}

#[tokio::test]
async fn a_handshake_that_stalls_is_a_refusal_and_spends_no_try() {
    // The kernel accepts connections for it, and nobody answers them.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (sqs, mounts) = (Sqs::start().await, tempfile::tempdir().unwrap());
    let ca = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    write_file(&mounts.path().join("configmaps/trust/ca.crt"), &ca.cert.pem());
    sqs.queue("stall", &["a"]);
    let url = format!("https://localhost:{}/", silent.local_addr().unwrap().port());
    let target = json!({"url": url, "timeout": "4s", "caRef": {"configMapName": "trust"}});
    let bindings = [sqs.binding("stall", json!({"target": target}))];
    let bridge = Bridge::run_with(&bindings, |command| command.arg("--mounts").arg(mounts.path())).await;
    bridge.shows("stall", "TargetUnreachable").await;
    eventually("it is sent again", async || bridge.metric("invoked_events_total", "stall").await > 1).await;
    assert_eq!(bridge.metric("number_of_messages_received_total", "stall").await, 1);
}
