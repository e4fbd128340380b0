"""Handlers for the suites of callbacks (4), chained invokes (5) and waits for a callback (7)."""

import json
from datetime import datetime

from aws_durable_execution_sdk_python.config import CallbackConfig, InvokeConfig, WaitForCallbackConfig
from kit import Codec, caught, echo, fail, retries, seconds, then_wait


def create(context, name, timeout=0, heartbeat=0, decode=None):
    return context.create_callback(
        name, CallbackConfig(seconds(timeout), seconds(heartbeat), decode and Codec(decode=decode))
    )


def step_before_result(context, callback):
    context.step(echo("sent"))
    return callback.result()


def with_timestamp(data):
    received = json.loads(data)
    return received | {"timestamp": int(datetime.fromisoformat(received["timestamp"]).timestamp())}


def doubles(event, context):
    count = create(context, event, decode=int).result()
    return {"count": count, "doubled": count * 2}


def both(event, context, order):
    callbacks = [create(context, name) for name in event]
    return [callbacks[position].result() for position in order]


def wait(context, name, timeout=0, heartbeat=0, submitter=lambda *_: None, **options):
    return context.wait_for_callback(
        submitter, name, WaitForCallbackConfig(seconds(timeout), seconds(heartbeat), **options)
    )


def after_wait_and_step(event, context):
    context.wait(seconds(1))
    context.step(echo("data"))
    return wait(context, event)


def callee(event, _context):
    """The function that the chained invokes call."""
    return fail() if event == "fail" else event


HANDLERS = {
    "4-1": lambda e, c: create(c, e).result(),
    "4-2": lambda _, c: create(c, "approval").result(),
    "4-3": lambda e, c: create(c, e, timeout=5).result(),
    "4-4": lambda e, c: create(c, e, heartbeat=5).result(),
    "4-5": lambda e, c: create(c, e, heartbeat=10).result(),
    "4-6": lambda e, c: create(c, e).result(),
    "4-7": lambda e, c: step_before_result(c, create(c, e)),
    "4-8": lambda e, c: step_before_result(c, create(c, e, timeout=5)),
    "4-9": lambda e, c: then_wait(c, create(c, e), 5).result(),
    "4-10": lambda e, c: then_wait(c, create(c, e), 5).result(),
    "4-11": lambda e, c: then_wait(c, create(c, e, timeout=3), 6).result(),
    "4-12": lambda e, c: then_wait(c, create(c, e).result(), 2),
    "4-13": lambda e, c: then_wait(c, caught(create(c, e).result, "rejected"), 2),
    "4-14": lambda e, c: then_wait(c, caught(create(c, e, timeout=3).result, "timed out"), 2),
    "4-15": lambda e, c: {"received": create(c, e, decode=with_timestamp).result()},
    "4-16": doubles,
    "4-17": lambda e, c: [create(c, name).result() for name in e],
    "4-18": lambda e, c: both(e, c, [0, 1]),
    "4-19": lambda e, c: both(e, c, [1, 0]),
    "5-1": lambda e, c: c.invoke("callee", e),
    "5-2": lambda e, c: c.invoke("callee", e["payload"], e["name"]),
    "5-3": lambda e, c: c.invoke("callee", e),
    "5-4": lambda _, c: c.invoke("callee", None),
    "5-5": lambda _, c: c.invoke("callee", "fail"),
    "5-6": lambda _, c: caught(lambda: c.invoke("callee", "fail"), "fallback"),
    "5-7": lambda _, c: len(c.invoke("callee", "x" * 1_000_000)),
    "5-8": lambda e, c: c.invoke("callee", e["payload"], config=InvokeConfig(tenant_id=e["tenantId"])),
    "5-9": lambda _, c: then_wait(c, c.invoke("callee", "once")),
    "5-10": lambda _, c: then_wait(c, caught(lambda: c.invoke("callee", "fail"), "fallback")),
    "5-11": lambda _, c: c.invoke("callee", c.step(echo("from a step"))),
    "5-12": lambda _, c: c.step(echo(c.invoke("callee", "for a step").upper())),
    "5-13": lambda _, c: c.run_in_child_context(lambda inner: inner.invoke("callee", "inside")),
    "5-14": lambda _, c: [c.invoke("callee", 1), c.invoke("callee:live", 2)],
    "5-15": lambda e, c: c.invoke("callee", e, config=InvokeConfig(Codec(lambda value: json.dumps(value).upper()))),
    "5-16": lambda e, c: c.invoke("callee", e, config=InvokeConfig(serdes_result=Codec(decode=str.upper))),
    "7-1": lambda e, c: wait(c, e),
    "7-2": lambda _, c: wait(c, "approval"),
    "7-3": lambda _, c: wait(c, None),
    "7-4": lambda e, c: wait(c, e),
    "7-5": lambda e, c: wait(c, e, timeout=3),
    "7-6": lambda e, c: caught(lambda: wait(c, e), "recovered"),
    "7-7": lambda e, c: wait(c, e, submitter=fail, retry_strategy=retries(2)),
    "7-8": lambda e, c: c.run_in_child_context(lambda inner: wait(inner, e), "wrapper"),
    "7-9": lambda _, c: [wait(c, name) for name in ["first", "second"]][-1],
    "7-10": after_wait_and_step,
    "7-11": lambda e, c: wait(c, e, serdes=Codec(json.dumps, json.loads))["status"],
    "7-12": lambda e, c: wait(c, e, heartbeat=5),
    "7-13": lambda e, c: wait(c, e, heartbeat=10),
    "7-14": lambda e, c: caught(lambda: wait(c, e, timeout=3), "timed-out-handled"),
    "7-15": lambda e, c: wait(c, e),
}
