"""Messages that AWS's own extended clients send through moto's S3, as the function gets them."""

import hashlib
import importlib
import json
import subprocess
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
import support
from collector import attributes, collector
from support import depth, eventually

BUCKET = "payloads"
PAYLOADS = {"buckets": [BUCKET]}
COLOUR = {"colour": {"DataType": "String", "StringValue": "blue"}}


def order(number, kind="order", size=300_000):
    return json.dumps({"id": number, "kind": kind, "note": 'é😀"\\\n' * (size // 12)}, ensure_ascii=False)


def extended_session(service):
    """Importing an extended client replaces boto3's own session, which the other tests need as it was."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boto3, "DEFAULT_SESSION", None)
        for module in (boto3, boto3.session):
            patch.setattr(module, "Session", module.Session)
        return getattr(importlib.import_module(f"{service}_extended_client"), f"{service.upper()}ExtendedClientSession")


class Aws:
    def __init__(self, endpoint):
        self.endpoint, self.sessions = endpoint, {service: extended_session(service) for service in ("sqs", "sns")}
        self.sqs, self.s3, self.sns = (support.sqs_client(endpoint, name) for name in ("sqs", "s3", "sns"))
        for name in (BUCKET, "private"):
            self.s3.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": support.REGION})

    def producer(self, service="sqs", bucket=BUCKET, legacy=False):
        client = self.sessions[service](region_name=support.REGION).client(service, endpoint_url=self.endpoint)
        client.large_payload_support, client.s3_client, client.use_legacy_attribute = bucket, self.s3, legacy
        return client

    def keys(self):
        return {each["Key"] for each in self.s3.list_objects_v2(Bucket=BUCKET).get("Contents", [])}

    def queue(self, name, **attributes):
        return self.sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


@pytest.fixture(scope="module")
def aws():
    # The extended clients make a default S3 client before they are given ours.
    with support.moto() as endpoint, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setattr(boto3, "DEFAULT_SESSION", None)
        yield Aws(endpoint)


@contextmanager
def delivering(url, reply=lambda _: None, variables=None, **spec):
    """Gives the list of the records that the function has had."""
    records = []

    def handler(event):
        records.extend(event["Records"])
        return reply(event)

    queue = {"url": url, "region": support.REGION}
    with (
        support.function(handler) as target,
        support.bridge(
            {"queue": queue, "target": {"url": target}} | spec, {"AWS_ENDPOINT_URL": ""} | (variables or {})
        ),
    ):
        yield records


@pytest.mark.parametrize("name", ["mixed", "mixed.fifo"])
def test_payloads_arrive_byte_for_byte_among_plain_messages_and_are_filtered_and_deleted(aws, name):
    fifo = name.endswith(".fifo")
    url, before = aws.queue(name, **({"FifoQueue": "true"} if fifo else {})), aws.keys()
    producers = [aws.producer(), aws.producer(legacy=True)]
    bodies = [order(n, "other" if n == 4 else "order", 100 if n % 3 == 2 else 300_000) for n in range(9)]
    for n, body in enumerate(bodies):
        group = {"MessageGroupId": "g", "MessageDeduplicationId": str(n)} if fifo else {}
        producers[n % 2].send_message(QueueUrl=url, MessageBody=body, MessageAttributes=dict(COLOUR), **group)
    assert len(aws.keys() - before) == 6
    filters = [{"pattern": '{"body": {"kind": ["order"]}}'}]
    with delivering(url, s3Payloads=PAYLOADS | {"delete": True}, filters=filters) as records:
        eventually(lambda: depth(aws.sqs, url) == (0, 0) and len(aws.keys() - before) == 1)
    if not fifo:
        records.sort(key=lambda record: json.loads(record["body"])["id"])
    assert [record["body"] for record in records] == bodies[:4] + bodies[5:]
    for record in records:
        assert record["md5OfBody"] == hashlib.md5(record["body"].encode()).hexdigest()
        for field in ("messageAttributes", "md5OfMessageAttributes"):
            assert record[field] == records[2][field]


@pytest.mark.parametrize("raw", ["true", "false"])
def test_a_payload_arrives_through_sns_under_a_key_of_the_senders_choice(aws, raw):
    url, topic = aws.queue(f"sns-{raw}"), aws.sns.create_topic(Name=f"orders-{raw}")["TopicArn"]
    arn = support.arn_of(aws.sqs, url)
    aws.sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn, Attributes={"RawMessageDelivery": raw})
    key = f"2027/{raw}/a b+c%2F?é.json"
    attributes = {"S3Key": {"DataType": "String", "StringValue": key}}
    aws.producer("sns").publish(TopicArn=topic, Message=order(1), MessageAttributes=attributes)
    with delivering(url, s3Payloads=PAYLOADS, unwrapSns=True) as records:
        eventually(lambda: depth(aws.sqs, url) == (0, 0))
    assert [(record["body"], list(record["messageAttributes"])) for record in records] == [(order(1), ["S3Key"])]
    assert key in aws.keys()


def test_dead_letters_keep_their_pointers_and_objects_and_can_be_redriven(aws):
    url, dead = support.queue_with_dead_letters(aws.sqs, "failing", 5)
    letters_arn = support.arn_of(aws.sqs, dead)
    before, producer, is_broken = aws.keys(), aws.producer(), True
    producer.send_message(QueueUrl=url, MessageBody=order(0))
    [lost] = aws.keys() - before
    aws.s3.delete_object(Bucket=BUCKET, Key=lost)
    aws.producer(bucket="private").send_message(QueueUrl=url, MessageBody=order(1))
    producer.send_message(QueueUrl=url, MessageBody="x" * (7 << 20))
    producer.send_message(QueueUrl=url, MessageBody=order(3))

    def dlq(*arguments):
        return subprocess.run([support.BINARY, "dlq", *arguments], capture_output=True, text=True, check=True).stdout

    def reply(_):
        return HTTPStatus.INTERNAL_SERVER_ERROR if is_broken else None

    with delivering(url, reply, s3Payloads=PAYLOADS | {"delete": True}, retry={"maximumAttempts": 1}) as records:
        eventually(lambda: depth(aws.sqs, dead) == (4, 0))
        letters = {each["code"]: each for each in map(json.loads, dlq("peek", letters_arn, "-o", "json").splitlines())}
        assert set(letters) == {"PayloadMissing", "PayloadBucketNotListed", "PayloadTooLarge", "Http500"}
        assert all("s3Key" in letter["body"] for letter in letters.values()) and len(aws.keys() - before) == 2
        is_broken = False
        dlq("redrive", letters_arn, "--message-id", letters["Http500"]["sourceMessageId"])
        eventually(lambda: len(aws.keys() - before) == 1)
    assert {record["body"] for record in records} == {order(3)}


@pytest.mark.parametrize("status", [HTTPStatus.FORBIDDEN, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.NOT_FOUND])
def test_an_s3_that_refuses_spends_no_try(aws, status):
    url, _ = support.queue_with_dead_letters(aws.sqs, f"outage-{status.value}", 1, VisibilityTimeout="2")
    aws.producer().send_message(QueueUrl=url, MessageBody=order(0))
    refusals = iter([status] * 6)
    with (
        support.recording_proxy(aws.endpoint, lambda _: next(refusals, None)) as (proxy, _),
        delivering(url, variables={"AWS_ENDPOINT_URL_S3": proxy}, s3Payloads=PAYLOADS) as records,
    ):
        [record] = eventually(lambda: records)
    assert (record["body"], record["attributes"]["ApproximateReceiveCount"]) == (order(0), "1")


def test_format_message_delivers_payloads_of_any_size_and_encoding(aws):
    url, received = aws.queue("raw"), []
    payloads = [order(0).encode(), bytes(range(256)) * 2000, bytes(range(256)) * (80 << 10)]
    for number, payload in enumerate(payloads):
        aws.s3.put_object(Bucket=BUCKET, Key=f"raw{number}", Body=payload)
        pointer = ["com.amazon.sqs.javamessaging.MessageS3Pointer", {"s3BucketName": BUCKET, "s3Key": f"raw{number}"}]
        marker = {"ExtendedPayloadSize": {"DataType": "Number", "StringValue": str(len(payload))}}
        aws.sqs.send_message(QueueUrl=url, MessageBody=json.dumps(pointer), MessageAttributes=marker)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        target = {"url": f"http://127.0.0.1:{server.server_port}/", "format": "Message"}
        with support.bridge({"queue": {"arn": support.arn_of(aws.sqs, url)}, "target": target, "s3Payloads": PAYLOADS}):
            eventually(lambda: depth(aws.sqs, url) == (0, 0))
        server.shutdown()
    assert sorted(received) == sorted(payloads)


@pytest.mark.parametrize(
    ("unwrap", "pattern"),
    [(True, '{"body": {"kind": ["order"]}}'), (False, '{"body": {"Message": [{"prefix": "{"}]}}')],
)
def test_with_the_field_unset_a_body_filter_delivers_the_pointer(aws, unwrap, pattern):
    url, topic = aws.queue(f"unset-{unwrap}"), aws.sns.create_topic(Name=f"unset-{unwrap}")["TopicArn"]
    aws.sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=support.arn_of(aws.sqs, url))
    for body in (order(0), "small"):
        aws.producer("sns").publish(TopicArn=topic, Message=body)
    with delivering(url, unwrapSns=unwrap, filters=[{"pattern": pattern}]) as records:
        eventually(lambda: depth(aws.sqs, url) == (0, 0))
    assert ["PayloadS3Pointer" in record["body"] for record in records] == [True]


def test_the_iam_policy_names_the_buckets():
    queue = {"arn": "arn:aws-cn:sqs:cn-north-1:111122223333:q"}
    spec = {"queue": queue, "target": {"url": "http://f/"}, "s3Payloads": PAYLOADS}
    for delete in (False, True):
        spec["s3Payloads"] = PAYLOADS | {"delete": delete}
        command, manifest = [support.BINARY, "iam-policy", "-f", "-"], json.dumps(support.binding("b", spec))
        policy = json.loads(subprocess.run(command, input=manifest, capture_output=True, text=True, check=True).stdout)
        rights = {each["Action"][0]: each["Resource"] for each in policy["Statement"][1:]}
        bucket, objects = [f"arn:aws-cn:s3:::{BUCKET}"], [f"arn:aws-cn:s3:::{BUCKET}/*"]
        expected = {"s3:GetObject": objects, "s3:ListBucket": bucket} | ({"s3:DeleteObject": objects} if delete else {})
        assert rights == expected


def test_a_span_names_the_object_and_its_size(aws):
    url, before, body = aws.queue("traced"), aws.keys(), order(1)
    aws.producer().send_message(QueueUrl=url, MessageBody=body)
    with collector() as otlp, delivering(url, variables={"OTEL_EXPORTER_OTLP_ENDPOINT": otlp.url}, s3Payloads=PAYLOADS):
        [call] = otlp.wait_for("process")
    [event], [key] = call.events, aws.keys() - before
    expected = {"aws.s3.bucket": BUCKET, "aws.s3.key": key, "sqs_bridge.payload.bytes": len(body.encode())}
    assert attributes(event).items() >= expected.items()
