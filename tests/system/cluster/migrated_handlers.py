"""The code of the Lambda functions that are migrated. Each tells the URL in its environment of its messages."""

import json
import os
import tempfile
import time
import urllib.request


def handler(event, context):
    with tempfile.TemporaryFile():
        note = {
            "arn": context.invoked_function_arn,
            "memory": int(context.memory_limit_in_mb),
            "environment": dict(os.environ),
            "bodies": [record["body"] for record in event["Records"]],
        }
    urllib.request.urlopen(os.environ["REPORT_TO"], json.dumps(note).encode(), timeout=30).close()


def slow(event, context):
    """It takes longer than its queue's visibility timeout."""
    time.sleep(5)
    handler(event, context)


def durable(event, context):
    from aws_durable_execution_sdk_python import durable_execution
    from aws_durable_execution_sdk_python.config import Duration

    @durable_execution
    def workflow(event, steps):
        steps.wait(Duration.from_seconds(1))
        steps.step(lambda _: handler(event, context))

    return workflow(event, context)
