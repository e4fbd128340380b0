"""One host serves every requirement, so each call names its own in the client context."""

import functools
import logging

import batches
import boto3
import callbacks
import kit
import plugins
import steps
from aws_durable_execution_sdk_python import durable_execution

HANDLERS = steps.HANDLERS | callbacks.HANDLERS | batches.HANDLERS | plugins.HANDLERS
CLIENT = boto3.client("lambda")

logging.basicConfig(level=logging.INFO, handlers=[kit.JsonLog()], force=True)


@functools.cache
def durable_handler(requirement):
    return durable_execution(HANDLERS[requirement], boto3_client=CLIENT, plugins=plugins.PLUGINS.get(requirement))


def handler(event, context):
    return durable_handler(context.client_context.custom["requirement"])(event, context)


callee = durable_execution(callbacks.callee, boto3_client=CLIENT)
