"""A durable Lambda handler. A replay passes over the steps that are stored, and the wait holds no worker."""

import json
from typing import Any

from aws_durable_execution_sdk_python import DurableContext, durable_execution
from aws_durable_execution_sdk_python.config import Duration


@durable_execution
def handler(event: dict[str, Any], context: DurableContext) -> None:
    order = json.loads(event["Records"][0]["body"])
    context.step(lambda _: print("charging order", order["id"]), name="charge")
    context.wait(Duration.from_seconds(order.get("coolOffSeconds", 60)))
    context.step(lambda _: print("shipping order", order["id"]), name="ship")
