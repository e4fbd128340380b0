"""Durable handlers on AWS's SDK. The message names one; each step notes in a file that it ran."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import boto3
from aws_durable_execution_sdk_python import durable_execution
from aws_durable_execution_sdk_python.config import Duration, StepConfig
from aws_durable_execution_sdk_python.retries import RetryDecision
from aws_durable_execution_sdk_python.waits import WaitForConditionConfig, WaitForConditionDecision

FOLDER = Path(os.environ["NOTES"])


def note(name):
    """Gives how often it has run."""
    with open(FOLDER / "notes", "a+") as notes:
        print(name, time.time(), os.getpid(), file=notes, flush=True)
        notes.seek(0)
        return sum(line.split()[0] == name for line in notes)


def flaky(context, failures):
    def attempt(_):
        assert note("attempt") > failures
        return "done"

    def three_attempts(_, attempts):
        return RetryDecision(attempts < 3, Duration.from_seconds(attempts))

    return context.step(attempt, config=StepConfig(retry_strategy=three_attempts))


def outside(context):
    context.step(lambda _: note("first"))
    raise ValueError("outside a step")


def waits(context):
    context.step(lambda _: note("before"))
    context.wait(Duration.from_seconds(2))
    context.step(lambda _: note("after"))


def tidies(context):
    """Empties its temporary folder on every entry."""
    for entry in Path(tempfile.gettempdir()).iterdir():
        shutil.rmtree(entry)
    context.step(lambda _: note("before"))
    context.wait(Duration.from_seconds(1))
    context.step(lambda _: note("waiting"))
    while not (FOLDER / "gate").exists():
        context.wait(Duration.from_seconds(1))


def combines(context):
    def square(child, item, *_):
        child.wait(Duration.from_seconds(item % 2 + 1))
        return child.step(lambda _: note(f"item{item}") * item * item)

    def until_three(count, _):
        return WaitForConditionDecision(count < 3, Duration.from_seconds(1))

    # The slow branch keeps the invocation open while the other's timer fires.
    branches = [lambda child: child.step(lambda _: time.sleep(3) or "slow"), lambda child: square(child, 4)]
    return [
        context.map([1, 2, 3], square).get_results(),
        context.parallel(branches).get_results(),
        context.run_in_child_context(lambda child: child.step(lambda _: "child")),
        context.wait_for_condition(lambda count, _: count + 1, WaitForConditionConfig(until_three, 0)),
    ]


def large(context):
    sizes = [len(context.step(lambda _, n=n: note(f"part{n}") * "x" * 200_000)) for n in range(16)]
    context.wait(Duration.from_seconds(1))
    return sum(sizes)


def gated(context):
    def middle(_):
        if note("middle") == 1:
            while not (FOLDER / "gate").exists():
                time.sleep(0.02)

    context.step(lambda _: note("first"))
    context.step(middle)
    context.step(lambda _: note("last"))


def approval(context):
    """The note after the first is the callback's id."""
    context.step(lambda _: note("before"), "reserve")
    answer = context.wait_for_callback(lambda callback_id, _: note(callback_id), "approval")
    context.step(lambda _: note("after"))
    return answer


def answers_itself(context):
    """Its callback is answered at the URL in the file `peer`, while the step that asks for it is still running."""

    def submit(callback_id, _):
        note("submit")
        peer = boto3.client("lambda", endpoint_url=(FOLDER / "peer").read_text())
        peer.send_durable_execution_callback_success(CallbackId=callback_id, Result=b"quick")

    return context.wait_for_callback(submit)


CALLEES_EVENT = {"Records": [{"body": "approval"}]}
WORKFLOWS = {
    "recovers": lambda context: flaky(context, 2),
    "exhausts": lambda context: flaky(context, 9),
    "invokes": lambda context: context.invoke(
        "arn:aws:lambda:eu-west-1:111122223333:function:other:live", CALLEES_EVENT
    ),
} | {each.__name__: each for each in [outside, waits, tidies, combines, large, gated, approval, answers_itself]}


@durable_execution
def handler(event, context):
    return {"value": WORKFLOWS[event["Records"][0]["body"]](context)}


@durable_execution
def lists_failures(event, context):
    context.step(lambda _: note("ran"))
    bad = [record for record in event["Records"] if record["body"] == "bad"]
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in bad]}


def tokens(event, _):
    """Speaks to the backend with boto3 alone."""
    client, arn, first = boto3.client("lambda"), event["DurableExecutionArn"], event["CheckpointToken"]

    def checkpoint(token, client_token, action):
        update = {"Id": "s", "Type": "STEP", "Action": action}
        try:
            request = {"CheckpointToken": token, "ClientToken": client_token, "Updates": [update]}
            return client.checkpoint_durable_execution(DurableExecutionArn=arn, **request)["CheckpointToken"]
        except client.exceptions.InvalidParameterValueException as error:
            return error.response["Error"]["Message"]

    second = checkpoint(first, "a", "SUCCEED")
    page = client.get_durable_execution_state(DurableExecutionArn=arn, CheckpointToken=second, MaxItems=1)
    result = {
        "isReplayed": checkpoint(first, "a", "SUCCEED") == second,
        "reused": checkpoint(first, "b", "SUCCEED"),
        "illegal": checkpoint(second, "c", "FAIL"),
        "page": [len(page["Operations"]), page["NextMarker"]],
    }
    return {"Status": "SUCCEEDED", "Result": json.dumps(result)}
