"""What the handlers of all requirements share. Each module of handlers has a dictionary by requirement id."""

import hashlib
import json
import logging
import os
from pathlib import Path

from aws_durable_execution_sdk_python.config import Duration, JitterStrategy, StepConfig
from aws_durable_execution_sdk_python.retries import RetryStrategyConfig, create_retry_strategy
from aws_durable_execution_sdk_python.serdes import SerDes

seconds = Duration.from_seconds


class TransientError(Exception):
    pass


class Codec(SerDes):
    def __init__(self, encode=str, decode=str):
        self.encode, self.decode = encode, decode

    def serialize(self, value, _):
        return self.encode(value)

    def deserialize(self, data, _):
        return self.decode(data)


def fail(*_):
    raise TransientError("it failed")


def echo(value):
    return lambda *_: value


def retries(attempts, delay=1, rate=1, **options):
    config = RetryStrategyConfig(attempts, seconds(delay), seconds(60), rate, JitterStrategy.NONE, **options)
    return create_retry_strategy(config)


ONCE = StepConfig(retry_strategy=retries(1))


def succeeds_on(attempt, value):
    return lambda step: value if step.attempt >= attempt else fail()


def caught(work, fallback):
    try:
        return work()
    except Exception:
        return fallback


def then_wait(context, result, duration=1):
    context.wait(seconds(duration))
    return result


def is_first_time(context):
    """Unlike an attempt's number, this also tells a replay after a crash."""
    mark = Path(os.environ["MARKS"], hashlib.sha256(context.state.durable_execution_arn.encode()).hexdigest())
    is_first = not mark.exists()
    mark.touch()
    return is_first


def emit(record):
    """In one write, as all workers share the log."""
    os.write(1, (json.dumps(record) + "\n").encode())


class JsonLog(logging.Handler):
    def emit(self, record):
        emit({"message": record.getMessage(), "executionArn": getattr(record, "executionArn", None)})
