"""A durable handler that waits for an approval. It tells the URL in REPORT_TO of each step that it runs."""

import json
import os
import urllib.request

import boto3
from aws_durable_execution_sdk_python import durable_execution


def tell(**note):
    urllib.request.urlopen(os.environ["REPORT_TO"], json.dumps(note).encode(), timeout=30).close()


@durable_execution(boto3_client=boto3.client("lambda"))
def handler(event, context):
    order = event["Records"][0]["body"]
    context.wait_for_callback(lambda callback_id, _: tell(order=order, step="ask", callback_id=callback_id), "approval")
    context.step(lambda _: tell(order=order, step="ship"), "ship")
