"""One suite for the embedded queue and for moto, so that the emulator is not only our own belief.

`scripts/check-aws` runs it on a user's own account, so it allows for short receives and for counts that lag.
"""

import json
import os
import time
import uuid
from collections import Counter
from contextlib import nullcontext

import boto3
import pytest
import support
from botocore.config import Config
from botocore.exceptions import ClientError
from support import eventually

SERVERS = {"embedded": support.embedded_queue, "moto": support.moto}
if os.environ.get("CHECK_OWN_ACCOUNT"):
    SERVERS = {"own account": nullcontext}

ATTRIBUTES = {
    "Title": {"DataType": "String", "StringValue": "The Whistler"},
    "Author": {"DataType": "String", "StringValue": "John Grisham"},
    "WeeksOn": {"DataType": "Number", "StringValue": "6"},
}


@pytest.fixture(scope="module", params=SERVERS)
def sqs(request):
    """A client that removes the queues that it has made."""
    with SERVERS[request.param]() as endpoint:
        client = (
            support.sqs_client(endpoint) if endpoint else boto3.client("sqs", config=Config(parameter_validation=False))
        )
        client.made = set()
        yield client
        for url in client.made:
            client.delete_queue(QueueUrl=url)


class Queue:
    def __init__(self, sqs, fifo=False, **attributes):
        self.sqs, self.name = sqs, f"sqs-bridge-check-{uuid.uuid4().hex}" + (".fifo" if fifo else "")
        attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if fifo else {}
        self.url = sqs.create_queue(QueueName=self.name, Attributes=attributes)["QueueUrl"]
        sqs.made.add(self.url)

    def __getattr__(self, operation):
        return lambda **parameters: getattr(self.sqs, operation)(QueueUrl=self.url, **parameters)

    def send(self, body, **parameters):
        return self.send_message(MessageBody=body, **parameters)

    def receive(self, count=10, **parameters):
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        return self.receive_message(MaxNumberOfMessages=count, **everything, **parameters).get("Messages", [])

    def one(self):
        [message] = eventually(lambda: self.receive(1, WaitTimeSeconds=1))
        return message

    def consume(self, count):
        """Receives and deletes this many messages, and gives their bodies."""
        bodies = []
        while len(bodies) < count:
            for message in eventually(lambda: self.receive(WaitTimeSeconds=1)):
                bodies.append(message["Body"])
                self.delete_message(ReceiptHandle=message["ReceiptHandle"])
        return bodies

    def comes_to(self, visible, in_flight):
        eventually(lambda: support.depth(self.sqs, self.url) == (visible, in_flight), seconds=180)


def error_code(call):
    with pytest.raises(ClientError) as caught:
        call()
    return caught.value.response["Error"]["Code"].removeprefix("AWS.SimpleQueueService.")


def test_a_received_message_is_hidden_until_it_is_deleted(sqs):
    queue = Queue(sqs)
    sent = queue.send('é "quoted"\n🚀')
    message = queue.one()
    assert (message["MessageId"], message["Body"]) == (sent["MessageId"], 'é "quoted"\n🚀')
    assert message["MD5OfBody"] == sent["MD5OfMessageBody"]
    assert {"SenderId", "SentTimestamp", "ApproximateFirstReceiveTimestamp"} <= message["Attributes"].keys()
    assert queue.receive() == []
    queue.comes_to(0, 1)
    queue.delete_message(ReceiptHandle=message["ReceiptHandle"])
    queue.comes_to(0, 0)


def test_a_message_returns_with_a_new_handle_and_a_higher_count(sqs):
    queue = Queue(sqs, VisibilityTimeout="1")
    queue.send("a")
    first, second = queue.one(), queue.one()
    assert first["ReceiptHandle"] != second["ReceiptHandle"]
    assert [each["Attributes"]["ApproximateReceiveCount"] for each in (first, second)] == ["1", "2"]


def test_a_visibility_of_zero_releases_at_once(sqs):
    queue = Queue(sqs, VisibilityTimeout="900")
    queue.send("a")
    queue.change_message_visibility(ReceiptHandle=queue.one()["ReceiptHandle"], VisibilityTimeout=0)
    assert queue.one()["Body"] == "a"


def test_a_receive_gives_one_message_unless_asked_for_more(sqs):
    queue = Queue(sqs)
    support.send_all(sqs, queue.url, range(15))
    assert len(queue.receive_message(WaitTimeSeconds=20)["Messages"]) == 1
    assert 1 <= len(queue.receive(WaitTimeSeconds=20)) <= 10


def test_a_long_poll_waits_and_an_empty_reply_has_no_messages_key(sqs):
    queue, started = Queue(sqs), time.monotonic()
    assert "Messages" not in queue.receive_message(WaitTimeSeconds=1)
    assert time.monotonic() - started >= 0.9


def test_a_delayed_message_is_counted_apart(sqs):
    queue = Queue(sqs)
    queue.send("a", DelaySeconds=900)
    assert queue.receive() == []
    name = "ApproximateNumberOfMessagesDelayed"
    eventually(lambda: queue.get_queue_attributes(AttributeNames=[name])["Attributes"] == {name: "1"}, seconds=180)


def test_attribute_digests_are_those_that_aws_gives(sqs):
    queue = Queue(sqs)
    binary = b"traceparent\x1e00-774062d6c37081a5a0b9b5b88e30627c-2d2482211f6489da-01"
    for attributes, digest in [
        (ATTRIBUTES, "d25a6aea97eb8f585bfa92d314504a92"),
        ({"attr1": {"DataType": "Binary", "BinaryValue": binary}}, "8cbe4db156db8a94db8b801b7addb984"),
    ]:
        assert queue.send("a", MessageAttributes=attributes)["MD5OfMessageAttributes"] == digest
        message = queue.one()
        assert (message["MessageAttributes"], message["MD5OfMessageAttributes"]) == (attributes, digest)


def test_a_batch_fails_entry_by_entry(sqs):
    queue = Queue(sqs)
    queue.send("a")
    handles = {"good": queue.one()["ReceiptHandle"], "bad": "nonsense"}
    reply = queue.delete_message_batch(Entries=[{"Id": name, "ReceiptHandle": each} for name, each in handles.items()])
    assert [entry["Id"] for entry in reply["Successful"]] == ["good"]
    assert [(entry["Id"], entry["Code"]) for entry in reply["Failed"]] == [("bad", "ReceiptHandleIsInvalid")]


def test_a_message_received_too_often_moves_to_the_dead_letter_queue(sqs):
    dead = Queue(sqs)
    arn = dead.get_queue_attributes(AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 2})
    queue = Queue(sqs, VisibilityTimeout="0", RedrivePolicy=policy)
    sent = queue.send("a")
    assert [queue.one()["Body"], queue.one()["Body"]] == ["a", "a"]
    [letter] = eventually(lambda: queue.receive() or dead.receive())
    assert letter["MessageId"] == sent["MessageId"]
    queue.comes_to(0, 0)


def test_a_fifo_group_is_closed_while_one_of_its_messages_is_in_flight(sqs):
    queue = Queue(sqs, fifo=True)
    for body in ["a1", "a2", "a3", "b1"]:
        queue.send(body, MessageGroupId=body[0])
    heads = {each["Attributes"]["MessageGroupId"]: each for each in (queue.one(), queue.one())}
    assert ({group: each["Body"] for group, each in heads.items()}, queue.receive()) == ({"a": "a1", "b": "b1"}, [])
    queue.delete_message(ReceiptHandle=heads["a"]["ReceiptHandle"])
    assert queue.consume(2) == ["a2", "a3"]


def test_fifo_drops_a_repeated_send(sqs):
    queue = Queue(sqs, fifo=True)
    for body, deduplication_id in [("a", "1"), ("b", "1"), ("c", "2")]:
        queue.send(body, MessageGroupId="g", MessageDeduplicationId=deduplication_id)
    assert queue.consume(2) == ["a", "c"]


def test_purging_and_deleting_a_queue(sqs):
    queue = Queue(sqs)
    queue.send("a")
    queue.purge_queue()
    queue.comes_to(0, 0)
    eventually(lambda: sqs.list_queues(QueueNamePrefix=queue.name).get("QueueUrls") == [queue.url])
    queue.delete_queue()
    sqs.made.remove(queue.url)
    eventually(lambda: not sqs.list_queues(QueueNamePrefix=queue.name).get("QueueUrls"))
    assert error_code(lambda: sqs.get_queue_url(QueueName=queue.name)) == "NonExistentQueue"


def entries(*ids, body="a"):
    return [{"Id": name, "MessageBody": body} for name in ids]


@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("InvalidParameterValue", lambda queue: queue.receive(11)),
        ("InvalidParameterValue", lambda queue: queue.receive(WaitTimeSeconds=21)),
        ("InvalidParameterValue", lambda queue: queue.send("a" * (2**20 + 1))),
        ("ReceiptHandleIsInvalid", lambda queue: queue.delete_message(ReceiptHandle="nonsense")),
        ("EmptyBatchRequest", lambda queue: queue.send_message_batch(Entries=[])),
        ("TooManyEntriesInBatchRequest", lambda queue: queue.send_message_batch(Entries=entries(*"abcdefghijk"))),
        ("BatchEntryIdsNotDistinct", lambda queue: queue.send_message_batch(Entries=entries("a", "a"))),
        ("InvalidBatchEntryId", lambda queue: queue.send_message_batch(Entries=entries("a.b"))),
        ("BatchRequestTooLong", lambda queue: queue.send_message_batch(Entries=entries(*"ab", body="a" * 600_000))),
        ("MissingParameter", lambda queue: Queue(queue.sqs, fifo=True).send("a")),
    ],
)
def test_limits_are_refused_by_name(sqs, code, call):
    assert error_code(lambda: call(Queue(sqs))) == code


@pytest.mark.parametrize("fifo", [False, True], ids=["standard", "FIFO"])
def test_the_bridge_delivers_retries_and_dead_letters(sqs, fifo):
    queue, dead, tries, done = Queue(sqs, fifo), Queue(sqs, fifo), Counter(), []

    def handler(event):
        """Number 3 fails once, and number 7 is hopeless. On FIFO, what follows a failure is left undone too."""
        failures = []
        for record in event["Records"]:
            number = int(record["body"])
            if fifo and failures:
                failures.append({"itemIdentifier": record["messageId"]})
                continue
            tries[number] += 1
            if number == 7 or (number, tries[number]) == (3, 1):
                failures.append({"itemIdentifier": record["messageId"], "retryable": number != 7})
            else:
                done.append(number)
        return {"batchItemFailures": failures}

    group = {"MessageGroupId": "g"} if fifo else {}
    support.send_all(sqs, queue.url, ({"MessageBody": str(number)} | group for number in range(10 if fifo else 200)))
    expected = [number for number in range(10 if fifo else 200) if number != 7]
    spec = {
        "queue": {"url": queue.url, "region": sqs.meta.region_name},
        "deadLetter": {"queue": {"url": dead.url, "region": sqs.meta.region_name}},
        "retry": {"backoff": "Fixed", "initialDelay": "1s", "maximumAttempts": 5},
    }
    with support.function(handler) as url, support.bridge(spec | {"target": {"url": url}}):
        letter = dead.one()
        eventually(lambda: set(done) == set(expected))
        queue.comes_to(0, 0)
    failure = json.loads(letter["MessageAttributes"]["sqs-bridge.failure"]["StringValue"])
    assert (letter["Body"], failure["code"]) == ("7", "NotRetryable")
    # A standard queue may itself repeat a message.
    assert done == expected or not fifo
