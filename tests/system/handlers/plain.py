"""A Powertools handler that does what each message's body says, as examples/rust/handler.rs does."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response

assert "FAIL_TO_START" not in os.environ
processor = BatchProcessor(EventType.SQS)


def handle_record(record):
    assert record.body != "fail"


def handler(event, context):
    bodies = [record["body"] for record in event["Records"]]
    assert "raise" not in bodies
    if "crash" in bodies:
        os._exit(3)
    if "hang" in bodies:
        time.sleep(3600)
    return process_partial_response(event, handle_record, processor, context)


def start_children():
    """One in the handler's process group, one in its own, and an orphan with no environment."""
    orphan = subprocess.check_output(["setsid", "sh", "-c", "env -i sleep 3600 >/dev/null & echo $!"])
    return [int(orphan)] + [subprocess.Popen(["sleep", "3600"], start_new_session=own).pid for own in (False, True)]


def through_a_file(event, _):
    """Writes the event to a fixed name, and gives what it reads back once `waitFor` exists."""
    file = Path(event.get("folder") or tempfile.gettempdir(), "fixed-name")
    file.write_text(event["text"])
    Path(event["waitFor"] + event["text"]).touch()
    while not os.path.exists(event["waitFor"]):
        time.sleep(0.02)
    return file.read_text()


def echo(event, _):
    return event["Records"]


def quoted(*_):
    return '{"statusCode": 200, "errorType": null}'


def probe(event, context):
    """Tells of its context. It can also start children, and wait for a file."""
    print("a line of the handler's log")
    if "pidFile" in event:
        Path(event["pidFile"]).write_text(" ".join(map(str, start_children())))
    if event.get("crashes"):
        os._exit(3)
    while not os.path.exists(event.get("waitFor", "/")):
        time.sleep(0.02)
    return {
        "requestId": context.aws_request_id,
        "millisecondsLeft": context.get_remaining_time_in_millis(),
        "arn": context.invoked_function_arn,
        "trace": os.environ["_X_AMZN_TRACE_ID"],
        "padding": "x" * event.get("padding", 0),
    }


def journal(event, _):
    """Appends each call to a file that all pods share, in one write."""
    queue = event["Records"][0]["eventSourceARN"].rsplit(":", 1)[1]
    with open(os.environ["JOURNAL"], "ab", buffering=0) as file:
        file.write(
            f"{time.time()} {queue} {' '.join(record['body'].strip() for record in event['Records'])}\n".encode()
        )
    time.sleep(0.01)


def ships(event, _):
    """A deploy that sets FIELD to another name breaks it for every order."""
    for record in event["Records"]:
        order = json.loads(record["body"])
        print("shipping", order[os.environ.get("FIELD", "sku")])
