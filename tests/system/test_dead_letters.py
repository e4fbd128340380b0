"""A dead letter's whole round, through moto's SNS and SQS."""

import json
import subprocess

import support
from support import depth, eventually


def test_a_permanent_failure_from_sns_keeps_its_reason_and_succeeds_after_a_redrive():
    with support.moto() as endpoint:
        sqs, sns = support.sqs_client(endpoint), support.sqs_client(endpoint, "sns")
        url, dead = support.queue_with_dead_letters(sqs, "orders", 5)
        topic = sns.create_topic(Name="orders")["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=support.arn_of(sqs, url))
        sns.publish(TopicArn=topic, Message="order 1")
        records = []

        def fails_once(event):
            records.extend(event["Records"])
            entry = {"itemIdentifier": records[-1]["messageId"], "retryable": False, "errorMessage": "unknown sku"}
            return {"batchItemFailures": [entry] if len(records) == 1 else []}

        def dlq(*arguments):
            command = [support.BINARY, "dlq", *arguments, dead, "--region", support.REGION, "-o", "json"]
            return json.loads(subprocess.check_output(command, timeout=60))

        spec = {"queue": {"url": url, "region": support.REGION}, "unwrapSns": True}
        with support.function(fails_once) as target, support.bridge(spec | {"target": {"url": target}}):
            eventually(lambda: (depth(sqs, url), depth(sqs, dead)) == ((0, 0), (1, 0)))
            letter = dlq("peek")
            assert (letter["code"], letter["message"]) == ("NotRetryable", "unknown sku")
            assert json.loads(letter["body"])["TopicArn"] == topic
            assert dlq("redrive")["moved"] == {"orders": 1}
            eventually(lambda: len(records) == 2 and depth(sqs, url) == depth(sqs, dead) == (0, 0))
        assert [(record["body"], record["messageAttributes"]) for record in records] == [("order 1", {})] * 2
