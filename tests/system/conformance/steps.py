"""Handlers for the suites of steps (1), waits (2), child contexts (3) and waits for a condition (6)."""

import os
import time

from aws_durable_execution_sdk_python.config import ChildConfig, Duration, JitterStrategy, StepConfig, StepSemantics
from aws_durable_execution_sdk_python.retries import RetryDecision
from aws_durable_execution_sdk_python.waits import WaitForConditionConfig, WaitStrategyConfig, create_wait_strategy
from kit import (
    ONCE,
    Codec,
    TransientError,
    caught,
    echo,
    fail,
    is_first_time,
    retries,
    seconds,
    succeeds_on,
    then_wait,
)


def greets_and_logs(event, context):
    def greet(step):
        step.logger.info(f"Greeting step started for: {event}")
        step.logger.info(f"Greeting step completed with: Hello, {event}!")
        return f"Hello, {event}!"

    return context.step(greet)


def crashes_at_most_once(event, context, attempts, name=None):
    def work(step):
        step.logger.info(event)
        return "succeeded on second attempt" if step.attempt > 1 else os._exit(1)

    return context.step(work, name, StepConfig(retries(attempts), StepSemantics.AT_MOST_ONCE_PER_RETRY))


def unless_transient(error, _attempt):
    return RetryDecision.no_retry() if isinstance(error, TransientError) else RetryDecision.retry(seconds(1))


def two_waits(_, context):
    for name in ["wait-1", "wait-2"]:
        context.wait(seconds(2), name)
    return {"completedWaits": 2}


def child(context, body, name="child", config=None):
    return context.run_in_child_context(body, name, config)


def echo_in_child(event, context):
    return child(context, lambda inner: inner.step(echo(event)))


def nested_children(event, context):
    def outer(inner):
        inner.step(echo(event))
        return child(inner, lambda innermost: innermost.step(echo(event)), "inner")

    return child(context, outer, "outer")


def failing_child(_, context):
    return child(context, lambda inner: inner.step(fail, config=ONCE))


def log_even_in_replay(context, text):
    context.logger.with_is_replaying(lambda: False).info(text)
    return text


def large_child(event, context):
    child(context, lambda inner: log_even_in_replay(inner, event) + inner.step(echo("x")) * 300_000)
    context.wait(seconds(1))


def interrupted_child(event, context):
    def work(_):
        if is_first_time(context):
            # The SDK stores the start of such a step in the background.
            time.sleep(3)
            os._exit(1)
        return event

    return child(context, lambda inner: inner.step(work))


def step_and_wait_in_child(event, context):
    return child(context, lambda inner: then_wait(inner, inner.step(echo(event))))


def poll(context, check, first, goes_on, name=None, delay=1, attempts=60, serdes=None):
    strategy = WaitStrategyConfig(goes_on, attempts, seconds(delay), seconds(delay), 1, JitterStrategy.NONE)
    config = WaitForConditionConfig(create_wait_strategy(strategy), first, serdes)
    return context.wait_for_condition(lambda state, _: check(state), config, name)


def count(context, first, last, **options):
    return poll(context, lambda state: state + 1, first, lambda state: state < last, **options)


def next_status(state):
    return {"status": "DONE" if state["attempts"] >= 1 else "PENDING", "attempts": state["attempts"] + 1}


def count_then_multiply(event, context):
    counted = count(context, 0, event)
    return context.step(echo(counted * 10))


HANDLERS = {
    "1-1": lambda e, c: c.step(echo(f"Hello, {e}!")),
    "1-2": lambda e, c: c.step(echo(f"Hello, {e}!"), "custom_step_name"),
    "1-3": lambda _, c: c.step(echo(c.step(echo("first")) + "_second")),
    "1-4": lambda e, c: c.step(echo({"user": e, "count": len(e["tags"])})),
    "1-5": lambda _, c: c.step(echo(None)),
    "1-6": lambda e, c: c.step(echo(e), config=StepConfig(serdes=Codec(str.upper))),
    "1-7": greets_and_logs,
    "1-8": lambda _, c: then_wait(c, c.step(echo("computed")), 2),
    "1-9": lambda _, c: then_wait(c, c.step(echo("cached_value"))),
    "1-10": lambda _, c: then_wait(c, caught(lambda: c.step(fail, config=ONCE), "caught")),
    "1-11": lambda _, c: c.step(succeeds_on(2, "Operation succeeded"), config=StepConfig(retries(3))),
    "1-12": lambda _, c: c.step(fail, config=StepConfig(retries(4))),
    "1-13": lambda _, c: c.step(succeeds_on(3, "done")),
    "1-14": lambda _, c: c.step(succeeds_on(3, "done"), config=StepConfig(retries(5, delay=2, rate=3))),
    "1-15": lambda _, c: c.step(
        succeeds_on(2, "done"), config=StepConfig(retries(3, retryable_error_types=[TransientError]))
    ),
    "1-16": lambda _, c: c.step(fail, config=StepConfig(unless_transient)),
    "1-17": lambda e, c: crashes_at_most_once(e, c, 1, "at_most_once_flaky_step"),
    "1-18": lambda e, c: crashes_at_most_once(e, c, 3),
    "1-19": lambda _, c: c.step(fail, config=ONCE),
    "1-20": lambda _, c: c.step(echo(caught(lambda: c.step(fail, config=ONCE), "fallback_result"))),
    "2-1": lambda _, c: c.wait(seconds(2)),
    "2-2": lambda _, c: c.wait(seconds(2), "custom_wait_name"),
    "2-3": two_waits,
    "2-4": lambda _, c: c.wait(Duration.from_minutes(1)),
    "2-5": lambda _, c: c.wait(Duration.from_hours(1)),
    "3-1": echo_in_child,
    "3-2": lambda e, c: child(c, lambda inner: inner.step(echo(e["value"])), e["name"]),
    "3-3": lambda e, c: child(c, lambda inner: inner.step(echo(inner.step(echo(e))))),
    "3-4": failing_child,
    "3-5": lambda e, c: c.step(echo(caught(lambda: failing_child(e, c), e))),
    "3-6": nested_children,
    "3-7": lambda e, c: child(c, lambda inner: inner.step(succeeds_on(2, e), config=StepConfig(retries(3)))),
    "3-8": lambda _, c: child(c, lambda inner: inner.step(fail, config=StepConfig(retries(2)))),
    "3-9": lambda e, c: then_wait(c, echo_in_child(e, c)),
    "3-10": step_and_wait_in_child,
    "3-11": large_child,
    "3-12": interrupted_child,
    "3-13": lambda e, c: c.step(echo(child(c, lambda inner: then_wait(inner, e)))),
    "3-14": lambda e, c: child(c, lambda inner: inner.step(echo(e)), config=ChildConfig(Codec(str.upper))),
    "3-15": lambda _, c: child(c, fail),
    "3-16": lambda _, c: child(c, echo(None)),
    "3-17": lambda e, c: then_wait(c, child(c, lambda inner: log_even_in_replay(inner, e))),
    "3-18": lambda e, c: then_wait(c, c.step(echo(step_and_wait_in_child(e, c)))),
    "6-1": lambda e, c: count(c, 0, e),
    "6-2": lambda e, c: poll(c, lambda state: state, e, lambda state: state < 5),
    "6-3": lambda e, c: count(c, 0, e, name="poll-status"),
    "6-4": lambda e, c: count(c, 5, e),
    "6-5": lambda e, c: count(c, 0, e, delay=2),
    "6-6": lambda e, c: count(c, e, 1000, attempts=3),
    "6-7": lambda _, c: poll(c, fail, 0, echo(True)),
    "6-8": lambda _, c: caught(lambda: poll(c, fail, 0, echo(True)), "recovered"),
    "6-9": lambda _, c: poll(
        c, next_status, {"status": "PENDING", "attempts": 0}, lambda state: state["status"] == "PENDING"
    ),
    "6-10": lambda _, c: poll(c, echo(None), 0, echo(False)),
    "6-11": lambda _, c: poll(
        c,
        lambda state: state + "x",
        "",
        lambda state: len(state) < 2,
        serdes=Codec("<{}".format, lambda data: data[1:]),
    ),
    "6-12": count_then_multiply,
    "6-13": lambda _, c: count(c, count(c, 0, 2), 4),
}
