"""The events that the binary sends, against AWS's own model of them and against recordings of Lambda."""

import base64
import json
import os
import uuid
from pathlib import Path

import pytest
import support
from aws_lambda_powertools.utilities.parser.models import SqsModel


@pytest.fixture(scope="module", params=[support.embedded_queue, support.moto], ids=["embedded", "moto"])
def deliver(request):
    """Sends one message through `sqs-bridge run`, and gives the event."""
    with request.param() as endpoint:
        sqs = support.sqs_client(endpoint)

        def deliver(window="0s", **message):
            fifo = "MessageGroupId" in message
            name, attributes = (".fifo", {"FifoQueue": "true"}) if fifo else ("", {})
            url = sqs.create_queue(QueueName=uuid.uuid4().hex + name, Attributes=attributes)["QueueUrl"]
            sqs.send_message(QueueUrl=url, **message)
            events = []
            spec = {"queue": {"url": url, "region": support.REGION}, "batchingWindow": window}
            with support.function(events.append) as target, support.bridge(spec | {"target": {"url": target}}):
                return support.eventually(lambda: events)[0]

        yield deliver


def test_an_event_parses_with_powertools_model(deliver):
    attributes = {
        "blob": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
        "price": {"DataType": "Number", "StringValue": "9.95"},
        "note": {"DataType": "String", "StringValue": 'é "x"'},
    }
    event = deliver(MessageBody='{"a": "🚀\\n"}', MessageAttributes=attributes)
    [record] = SqsModel.model_validate_json(json.dumps(event), extra="forbid").Records
    assert (record.body, record.awsRegion) == ('{"a": "🚀\\n"}', support.REGION)
    assert base64.b64decode(record.messageAttributes["blob"].binaryValue) == b"\x00\xff"
    assert (record.messageAttributes["price"].stringValue, record.messageAttributes["price"].dataType) == (
        "9.95",
        "Number",
    )
    assert record.messageAttributes["note"].stringValue == 'é "x"'


def recorded_record(test):
    def records(value):
        if isinstance(value, dict) and "eventSourceARN" in value:
            yield value
        elif isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                yield from records(child)

    recordings = json.loads(Path(os.environ["AWS_RECORDINGS"], "esm-sqs.snapshot.json").read_text())
    return next(records([case for name, case in recordings.items() if name.endswith(test)]))


@pytest.mark.skipif("AWS_RECORDINGS" not in os.environ, reason="AWS_RECORDINGS is not set")
@pytest.mark.parametrize(
    ("test", "window"),
    [
        ("test_failing_lambda_retries_after_visibility_timeout", "0s"),
        ("test_message_body_and_attributes_passed_correctly", "0s"),
        ("test_report_batch_item_failures", "0s"),
        ("test_sqs_event_source_mapping", "1s"),
    ],
)
def test_a_record_has_the_fields_that_lambda_was_seen_to_send(deliver, test, window):
    expected = recorded_record(test)
    attributes = {
        name: {"DataType": each["dataType"], "StringValue": each["stringValue"]}
        for name, each in expected["messageAttributes"].items()
    }
    fifo = {key: value for key, value in expected["attributes"].items() if key.startswith("Message")}
    [record] = deliver(window, MessageBody="a", MessageAttributes=attributes, **fifo)["Records"]
    assert record.keys() == expected.keys()
    assert record["attributes"].keys() == expected["attributes"].keys()
    assert all(isinstance(value, str) for value in record["attributes"].values())
    for field in ["messageAttributes", "md5OfMessageAttributes", "eventSource"]:
        assert record.get(field) == expected.get(field)
