"""Executions that outlive their call: asynchronous starts, callbacks, chained invokes, and their management."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import support
from botocore.exceptions import ClientError
from durable_bench import Api, event
from hosting import host, python
from support import depth, eventually


def error_of(call):
    with pytest.raises(ClientError) as raised:
        call()
    return raised.value.response["Error"]["Code"]


def command(*arguments):
    return subprocess.check_output([support.BINARY, *arguments], text=True)


@pytest.fixture
def sqs():
    with support.embedded_queue() as endpoint:
        yield support.sqs_client(endpoint)


def test_an_asynchronous_call_is_refused_where_it_could_be_lost(bench):
    for options in [[], ["--durable"]]:
        with host(python("workflows.handler"), *options, env=bench.env) as running:
            assert error_of(lambda: Api(running.url).start(event("waits"))) == "EventNeedsDurableState"
    assert bench.notes() == []


def test_a_message_starts_one_execution_in_whatever_batch_it_comes(bench):
    with bench.host(handler="workflows.lists_failures") as running:
        api = Api(running.admin_url)
        first = api.start(event("a", "b"))
        assert api.start(event("a", "b")) == api.start(event("b", first_id=2)) == first
        second = api.start(event("b", "c", first_id=2))
        assert [record["body"] for record in json.loads(api.ends(second)["InputPayload"])["Records"]] == ["c"]
        api.ends(first)
        assert (api.start(event("a", "b")), bench.notes()) == (first, ["ran"] * 2)


def test_names_lists_and_histories_follow_lambdas_rules_and_only_the_admin_listener_has_them(bench):
    with bench.host() as running:
        api = Api(running.admin_url)
        failed, waiting = api.start(event("outside"), DurableExecutionName="a"), api.start(event("approval"))
        assert api.ends(failed, "FAILED")["Error"]["ErrorMessage"] == "outside a step"
        assert api.start(event("outside"), DurableExecutionName="a") == failed
        assert (
            error_of(lambda: api.start(event("waits"), DurableExecutionName="a"))
            == "DurableExecutionAlreadyStartedException"
        )
        assert api.list(PaginationConfig={"PageSize": 1}) == api.list(ReverseOrder=True)[::-1] == [waiting, failed]
        eventually(lambda: api.list(Statuses=["RUNNING"]) == [waiting])
        assert api.list(Statuses=["FAILED", "STOPPED"]) == api.list(DurableExecutionName="a") == [failed]
        assert api.list(StartedAfter=datetime.now(UTC) + timedelta(minutes=1)) == []

        history = api.client.get_paginator("get_durable_execution_history")
        pages = history.paginate(
            DurableExecutionArn=failed, IncludeExecutionData=False, PaginationConfig={"PageSize": 2}
        )
        events = [each for page in pages for each in page["Events"]]
        assert [each["EventId"] for each in events] == [1, 2, 3, 4, 5] and "outside" not in str(events)
        assert error_of(lambda: api.get(failed + "0")) == "ResourceNotFoundException"
        assert error_of(lambda: Api(running.url).get(failed)) == "404"


def test_a_callback_at_another_host_resumes_what_a_dead_one_started(bench):
    with bench.host() as first, bench.host() as second:
        arn, api = Api(first.url).start(event("approval")), Api(second.admin_url)
        [callback_id] = bench.callback_ids()
        eventually(lambda: "the execution waits" in first.log())
        first.child.kill()
        guess = ("0" if callback_id[0] != "0" else "1") + callback_id[1:]
        assert error_of(lambda: api.approve(guess)) == "ResourceNotFoundException"
        Api(second.url).approve(callback_id)
        assert json.loads(api.ends(arn)["Result"]) == {"value": "yes"}
        assert error_of(lambda: api.approve(callback_id)) == "CallbackTimeoutException"
    assert bench.notes() == ["before", callback_id, "after"]


@pytest.mark.parametrize("kind", ["Event", "RequestResponse"])
def test_a_callback_at_another_host_cuts_off_no_step(kind, bench):
    with bench.host() as first, bench.host() as second:
        (bench.folder / "peer").write_text(second.url)
        api = Api(first.admin_url)
        reply = api.client.invoke(FunctionName="f", InvocationType=kind, Payload=json.dumps(event("answers_itself")))
        assert (api.ends(reply["DurableExecutionArn"])["Result"], bench.notes()) == ('{"value": "quick"}', ["submit"])


def test_a_caller_who_waits_hears_of_a_callback_at_another_host(bench):
    with bench.host() as first, bench.host() as second, ThreadPoolExecutor() as pool:
        call = pool.submit(first.call, event("approval"))
        eventually(lambda: "the execution waits" in first.log())
        Api(second.url).approve(*bench.callback_ids())
        assert call.result() == (200, {"value": "yes"})


def test_a_timer_fires_on_the_next_host_after_a_restart(bench):
    with bench.host() as first:
        arn = Api(first.url).start(event("waits"))
        eventually(lambda: bench.notes())
        first.child.terminate()
        assert first.child.wait(60) == 0
    with bench.host() as second:
        Api(second.admin_url).ends(arn)
    assert bench.notes() == ["before", "after"]


def test_a_chained_invoke_outlasts_its_callee_and_runs_none_of_its_steps_again(bench):
    with bench.host() as callee, bench.host(f"--function=other={callee.url}") as caller:
        api = Api(caller.admin_url)
        arn, [callback_id] = api.start(event("invokes")), bench.callback_ids()
        eventually(lambda: "the execution waits" in callee.log())
        callee.child.kill()
        callee.child.wait()
        with bench.host(listen=callee.url.split("/")[2]) as successor:
            Api(successor.url).approve(callback_id)
            assert json.loads(api.ends(arn)["Result"]) == {"value": {"value": "yes"}}
    assert bench.notes() == ["before", callback_id, "after"]


def test_what_fails_is_stopped_or_times_out_becomes_a_dead_letter_that_can_be_redriven(bench, sqs):
    url, dead = support.queue_with_dead_letters(sqs, "orders", 5)
    binary = {"raw": {"DataType": "Binary", "BinaryValue": b"\x00\xff"}}
    bench.env["HTTP_PROXY"] = None
    with (
        bench.host("--execution-timeout=8s") as running,
        support.bridge({"queue": {"url": url}, "target": {"url": running.url, "invocation": "Event"}}),
    ):
        bodies = ["approval", "approval", "outside", "waits"]
        ids = [
            sqs.send_message(QueueUrl=url, MessageBody=body, MessageAttributes=binary)["MessageId"] for body in bodies
        ]
        eventually(lambda: depth(sqs, url) == (0, 0))
        [row] = eventually(
            lambda: [
                row
                for row in command("executions", "list", running.admin_url).splitlines()
                if ids[0] in row and "callback approval" in row
            ]
        )
        assert "CallbackStarted" in command("executions", "show", running.admin_url, row.split()[0])
        command("executions", "stop", running.admin_url, ids[0], "--reason=wrong order")
        eventually(lambda: depth(sqs, dead) == (3, 0))
    letters = [json.loads(line) for line in command("dlq", "peek", dead, "-o", "json").splitlines()]
    assert {letter["sourceMessageId"]: letter["code"] for letter in letters} == dict(
        zip(ids, ["ExecutionStopped", "ExecutionTimedOut", "ExecutionFailed"], strict=False)
    )
    assert {"wrong order", "outside a step"} < {letter["message"] for letter in letters}
    stored = sqs.receive_message(QueueUrl=dead, MessageAttributeNames=["All"], VisibilityTimeout=0)["Messages"][0]
    assert stored["MessageAttributes"]["raw"]["BinaryValue"] == b"\x00\xff"
    assert command("dlq", "redrive", dead, "--message-id", ids[2]) == "moved 1 to orders\n"
    assert sum(depth(sqs, url)) == 1


def test_a_listed_failure_with_no_dead_letter_queue_is_kept_until_there_is_one(bench, sqs):
    dead = sqs.create_queue(QueueName="dead")["QueueUrl"]
    options = {"handler": "workflows.lists_failures"}
    with bench.host("--retention=1s", **options) as first:
        Api(first.url).start(event("good", "bad"))
        # By then the retention is over.
        eventually(lambda: first.metric('dead_letters_total{result="unsent"') >= 4)
        first.child.terminate()
        assert first.child.wait(60) == 0
    bench.env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "HTTP_PROXY": None}
    with bench.host("--retention=1s", f"--dead-letter-queue={dead}", **options):
        eventually(lambda: depth(sqs, dead) == (1, 0) and not bench.stored())
    assert (sqs.receive_message(QueueUrl=dead)["Messages"][0]["Body"], bench.notes()) == ("bad", ["ran"])
