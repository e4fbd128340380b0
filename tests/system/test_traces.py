"""Traces from a producer, through the bridge and the host, to a handler. Both ends use OpenTelemetry's Python SDK."""

import json
import uuid

import pytest
import support
from collector import attributes, collector
from hosting import host, python
from opentelemetry.propagate import inject
from opentelemetry.propagators.aws import AwsXRayPropagator
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider, sampling
from support import depth, eventually


@pytest.fixture(scope="module")
def moto():
    with support.moto() as endpoint:
        yield endpoint


@pytest.fixture
def sqs():
    with support.embedded_queue() as endpoint:
        yield support.sqs_client(endpoint)


@pytest.fixture
def otlp():
    with collector() as running:
        yield running


def produce(sampler=sampling.ALWAYS_ON):
    """The ids of a new producer span, and its context as message attributes and as an X-Ray header."""
    with TracerProvider(sampler).get_tracer("producer").start_as_current_span("send") as span:
        w3c, xray = {}, {}
        inject(w3c)
        AwsXRayPropagator().inject(xray)
    ids = span.get_span_context().trace_id.to_bytes(16), span.get_span_context().span_id.to_bytes(8)
    return ids, as_attributes(w3c), as_attributes({"AWSTraceHeader": xray["X-Amzn-Trace-Id"]})


def as_attributes(texts):
    return {name: {"DataType": "String", "StringValue": text} for name, text in texts.items()}


def bridge(otlp, url, function, variables=None, **spec):
    spec |= {"queue": {"url": url, "region": support.REGION}, "target": {"url": function}}
    return support.bridge(spec, {"OTEL_EXPORTER_OTLP_ENDPOINT": otlp.url} | (variables or {}))


@pytest.mark.parametrize("way", ["attribute", "X-Ray header", "SNS", "SNS unwrapped"])
def test_one_message_gives_one_connected_trace(way, moto, otlp):
    sqs, sns = support.sqs_client(moto), support.sqs_client(moto, "sns")
    url = sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
    producer, w3c, xray = produce()
    if way.startswith("SNS"):
        topic = sns.create_topic(Name=uuid.uuid4().hex)["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=support.arn_of(sqs, url))
        sns.publish(TopicArn=topic, Message="a secret body", MessageAttributes=w3c)
    else:
        context = {"MessageAttributes": w3c} if way == "attribute" else {"MessageSystemAttributes": xray}
        sqs.send_message(QueueUrl=url, MessageBody="a secret body", **context)
    with (
        host(python("traced.handler"), env={"OTEL_EXPORTER_OTLP_ENDPOINT": otlp.url}) as function,
        bridge(otlp, url, function.url, batchSize=1, unwrapSns=way == "SNS unwrapped"),
    ):
        [call], children = otlp.wait_for("process"), otlp.wait_for("handle", 2)
        eventually(lambda: attributes(call)["sqs_bridge.request_id"] in function.log())
    assert (call.trace_id, call.parent_span_id, call.kind) == (*producer, Span.SPAN_KIND_CONSUMER)
    assert [(child.trace_id, child.parent_span_id) for child in children] == [(call.trace_id, call.span_id)] * 2
    assert (call.name, attributes(call)["messaging.system"]) == (f"process {url.rsplit('/', 1)[1]}", "aws_sqs")
    assert b"secret" not in call.SerializeToString()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_batch_links_to_all_ten_producers(protocol, sqs, otlp):
    url, producers = sqs.create_queue(QueueName="q")["QueueUrl"], [produce() for _ in range(10)]
    support.send_all(sqs, url, [{"MessageBody": "m", "MessageAttributes": w3c} for _, w3c, _ in producers])
    variables = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    if protocol == "grpc":
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = otlp.grpc_url
    with (
        host(python("traced.handler"), env={"OTEL_EXPORTER_OTLP_ENDPOINT": otlp.url}) as function,
        bridge(otlp, url, function.url, variables, batchingWindow="5s"),
    ):
        [call], children = otlp.wait_for("process"), otlp.wait_for("handle", 2)
    assert {(link.trace_id, link.span_id) for link in call.links} == {ids for ids, _, _ in producers}
    assert (call.parent_span_id, attributes(call)["messaging.batch.message_count"]) == (b"", 10)
    assert {child.parent_span_id for child in children} == {call.span_id}
    services = {
        attributes(each.resource)["service.name"] for request in otlp.requests for each in request.resource_spans
    }
    assert "sqs-bridge" in services


def test_a_span_tells_the_try_and_the_fate_of_each_message(sqs, otlp):
    url, _ = support.queue_with_dead_letters(sqs, "q", 5)
    ids = {sqs.send_message(QueueUrl=url, MessageBody=body)["MessageId"]: body for body in ["good", "bad", "hopeless"]}

    def handler(event):
        bad = [record for record in event["Records"] if record["body"] != "good"]
        return {
            "batchItemFailures": [
                {"itemIdentifier": each["messageId"], "retryable": each["body"] == "bad"} for each in bad
            ]
        }

    retry = {"backoff": "Fixed", "initialDelay": "2s", "jitter": "None", "maximumAttempts": 2}
    with support.function(handler) as function, bridge(otlp, url, function, batchingWindow="1s", retry=retry):
        calls = otlp.wait_for("process", 2)
    events = [list(attributes(event).values()) for call in calls for event in call.events]
    assert [[ids[message_id], *rest] for message_id, *rest in events] == [
        ["good", 1, "done"],
        ["bad", 1, "retried", "ItemFailed", 2],
        ["hopeless", 1, "dead_lettered", "NotRetryable"],
        ["bad", 2, "dead_lettered", "ItemFailed"],
    ]
    assert {(call.status.code, attributes(call)["error.type"]) for call in calls} == {
        (Status.STATUS_CODE_ERROR, "ItemFailed")
    }


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("own_ratio", ["0", "1"])
def test_only_what_a_producer_sampled_is_exported(batch_size, own_ratio, sqs, otlp):
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    producers = [produce(sampling.ALWAYS_OFF) for _ in range(3)] + [produce()]
    support.send_all(sqs, url, [{"MessageBody": "m", "MessageAttributes": w3c} for _, w3c, _ in producers])
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": own_ratio}
    with (
        support.function(lambda _: None) as function,
        bridge(otlp, url, function, sampler, batchSize=batch_size, limits={"concurrency": 1}),
    ):
        # The sampled message is the last, so a span of any other would come first.
        assert otlp.wait_for("process")[0].links[-1].trace_id == producers[-1][0][0]


def test_a_collector_that_hangs_holds_up_no_message(sqs, otlp):
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    otlp.is_answering.clear()
    support.send_all(sqs, url, [json.dumps(number) for number in range(2000)])
    with support.function(lambda _: None) as function, bridge(otlp, url, function, batchSize=1):
        eventually(lambda: depth(sqs, url) == (0, 0))
        assert not otlp.requests
