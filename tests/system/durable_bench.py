"""Durable hosts that share a store, for the tests of durable functions."""

import json

import support
from hosting import host, python
from support import eventually


def event(body, *more_bodies, first_id=1):
    queue = {"eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:orders"}
    bodies = enumerate([body, *more_bodies], first_id)
    return {"Records": [queue | {"messageId": str(number), "body": each} for number, each in bodies]}


class Bench:
    """Hosts that share a store and a file of notes."""

    def __init__(self, folder):
        self.folder, self.state, self.runtime = folder, f"file://{folder}/state", python
        # With a folder for a store, the pod needs no AWS identity.
        self.env = {"NOTES": folder, "AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "HOME": folder}
        self.env["HTTP_PROXY"] = "http://127.0.0.1:1"

    def host(self, *options, handler="workflows.handler", **more):
        return host(self.runtime(handler), "--durable", f"--state={self.state}", *options, env=self.env, **more)

    def notes(self, column=0):
        file = self.folder / "notes"
        return [line.split()[column] for line in file.read_text().splitlines()] if file.exists() else []

    def gaps(self):
        times = [float(each) for each in self.notes(1)]
        return [later - earlier for earlier, later in zip(times, times[1:], strict=False)]

    def stored(self):
        """The folders of the executions' logs."""
        return [folder for folder in self.folder.glob("state/*/*") if folder.name != "index"]

    def callback_ids(self, count=1):
        def ids():
            found = [note for note in self.notes() if len(note) > 32]
            return len(found) >= count and found

        return eventually(ids)


class Api:
    """Lambda's API on a host, through boto3."""

    def __init__(self, url):
        self.client = support.sqs_client(url, "lambda")

    def start(self, payload, **options):
        reply = self.client.invoke(FunctionName="f", InvocationType="Event", Payload=json.dumps(payload), **options)
        assert reply["StatusCode"] == 202
        return reply["DurableExecutionArn"]

    def get(self, arn):
        return self.client.get_durable_execution(DurableExecutionArn=arn)

    def ends(self, arn, status="SUCCEEDED"):
        eventually(lambda: self.get(arn)["Status"] != "RUNNING")
        assert self.get(arn)["Status"] == status
        return self.get(arn)

    def list(self, **options):
        pages = self.client.get_paginator("list_durable_executions_by_function").paginate(FunctionName="f", **options)
        return [each["DurableExecutionArn"] for page in pages for each in page["DurableExecutions"]]

    def approve(self, callback_id):
        self.client.send_durable_execution_callback_success(CallbackId=callback_id, Result=b"yes")
