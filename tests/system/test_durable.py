"""`sqs-bridge host --durable` with AWS's own durable SDK, unchanged."""

import os
import re
import shutil
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import support
from durable_bench import Api, event
from hosting import host, node, python
from support import depth, eventually


@pytest.fixture(params=[python, node])
def each_sdk(bench, request):
    bench.runtime = request.param


def test_a_step_that_fails_twice_succeeds_after_its_delays(each_sdk, bench):
    with bench.host("--retention=1s") as running:
        assert running.call(event("recovers")) == (200, {"value": "done"})
        assert [gap >= delay for gap, delay in zip(bench.gaps(), [1, 2], strict=True)] == [True, True]
        assert running.metric("step_retries_total") == 2
        eventually(lambda: not bench.stored())


def test_a_step_that_runs_out_of_attempts_fails_the_execution(each_sdk, bench):
    with bench.host() as running:
        assert running.call(event("exhausts"))[0] == "Unhandled"
        assert (bench.notes(), running.metric('executions_total{result="failed"')) == (["attempt"] * 3, 1)


def test_an_error_outside_a_step_is_not_retried_and_a_redelivery_starts_afresh(each_sdk, bench):
    with bench.host() as running:
        for deliveries in [1, 2]:
            marker, error = running.call(event("outside"))
            assert (marker, error["errorMessage"]) == ("Unhandled", "outside a step")
            assert (bench.notes(), running.metric("replays_total")) == (["first"] * deliveries, 0)


def test_a_wait_holds_no_worker(bench):
    with (
        bench.host(handler="app.handler", folder=support.ROOT / "examples/durable") as running,
        ThreadPoolExecutor() as pool,
    ):
        deadline = str(int(time.time() + 15) * 1000)
        long = pool.submit(running.call, event('{"id": 1, "coolOffSeconds": 3600}'), x_sqs_bridge_deadline_ms=deadline)
        eventually(lambda: running.metric("invocation_duration_seconds_count") == 1)
        assert running.call({"Records": [{"body": '{"id": 2, "coolOffSeconds": 1}'}]}) == (200, None)
        assert long.result()[1]["errorType"] == "Sandbox.Timedout"
        assert [running.log().count(f"shipping order {n}") for n in (1, 2)] == [0, 1]
    with bench.host("--keep-state=1s", "--retention=1s"):
        eventually(lambda: not bench.stored())


@pytest.mark.parametrize("first_state", ["default", "in the temporary folder"])
def test_the_default_state_outlasts_a_handler_that_empties_its_temporary_folder(first_state, bench):
    temporary = bench.folder / "tmp"
    temporary.mkdir()
    delivery = {"Records": [{"messageId": uuid.uuid4().hex, "body": "tidies"}]}
    command, env = python("workflows.handler"), bench.env | {"TMPDIR": temporary}
    options = [] if first_state == "default" else [f"--state=file://{temporary}"]
    with ThreadPoolExecutor() as pool, host(command, "--durable", *options, env=env) as running:
        pool.submit(running.call, delivery)
        eventually(lambda: running.metric("invocation_duration_seconds_count") >= 2)
    assert (temporary / "sqs-bridge-executions").exists() == bool(options)
    (bench.folder / "gate").touch()
    with host(command, "--durable", env=env) as running:
        assert (running.call(delivery)[0], bench.notes()) == (200, ["before", "waiting"])


def test_map_parallel_child_contexts_and_conditions(each_sdk, bench):
    with bench.host() as running:
        assert running.call(event("combines")) == (200, {"value": [[1, 4, 9], ["slow", 16], "child", 3]})


def test_state_that_outgrows_the_event_is_paged(each_sdk, bench):
    with bench.host() as running:
        assert running.call(event("large")) == (200, {"value": 3_200_000})
        assert len(bench.notes()) == 16


def test_tokens_are_good_once_and_a_repeated_request_gets_the_same_reply(bench):
    with bench.host(handler="workflows.tokens") as running:
        _, result = running.call({})
        assert result.pop("illegal").startswith("Fail is not allowed")
        assert result == {"isReplayed": True, "reused": "Invalid checkpoint token", "page": [1, "1"]}


def test_a_success_is_not_run_again_but_one_that_lists_a_failure_is(bench):
    with bench.host(handler="workflows.lists_failures") as running:
        for body, runs in [("good", 1), ("good", 1), ("bad", 2), ("bad", 3)]:
            assert (running.call(event(body))[0], len(bench.notes())) == (200, runs)


def copy_as_recent(source, destination):
    """An execution ends a year after its start, so the fixture's times are moved to a minute ago."""
    shift = int(time.time() * 1000) - 1799338806000 - 60_000
    times = re.compile(r'("(?:started|ended|due)":)(\d+)')
    Path(destination).write_text(
        times.sub(lambda found: f"{found[1]}{int(found[2]) + shift}", Path(source).read_text())
    )


@pytest.mark.parametrize(
    ("number", "workflow", "rest"),
    [(1, "gated", ["middle", "last"]), (2, "waits", ["after"]), (3, "recovers", ["attempt"] * 3)],
)
def test_checkpoints_of_version_1_resume(number, workflow, rest, bench):
    """Commit 991ed5d wrote them, and was killed in a step, in a wait, and before a retry."""
    shutil.copytree(support.ROOT / "tests/data/checkpoints-1", bench.folder / "state", copy_function=copy_as_recent)
    (bench.folder / "gate").touch()
    (bench.folder / "notes").write_text("attempt\n" * (workflow == "recovers"))
    with bench.host() as running:
        assert (running.call(event(workflow, first_id=number))[0], bench.notes()) == (200, rest)
        assert running.metric('replays_total{cause="redelivery"') == 1
    with bench.host("--keep-state=1s", "--retention=1s"):
        eventually(lambda: not bench.stored())


def test_a_killed_worker_and_a_timed_out_one_repeat_no_finished_step(each_sdk, bench):
    for number, options, interrupt in [
        (1, [], lambda: os.kill(int(bench.notes(2)[-1]), signal.SIGKILL)),
        (2, ["--timeout=5s"], list),
    ]:
        with bench.host(*options) as running, ThreadPoolExecutor() as pool:
            call = pool.submit(running.call, event("gated", first_id=number))
            eventually(lambda: "middle" in bench.notes())
            interrupt()
            assert (call.result()[0], bench.notes()) == (200, ["first", "middle", "middle", "last"])
            assert running.metric('replays_total{cause="crash"') == 1
        (bench.folder / "notes").unlink()


def test_a_second_call_joins_the_first_and_the_step_under_way_is_not_repeated(bench):
    with bench.host(workers=2) as running, ThreadPoolExecutor() as pool:
        eventually(lambda: running.metric("workers") == 2)
        first = pool.submit(running.call, event("gated"))
        eventually(lambda: "middle" in bench.notes())
        second = pool.submit(running.call, event("gated"))
        eventually(lambda: running.metric("open_executions") == 2)
        (bench.folder / "gate").touch()
        assert (first.result()[0], second.result()[0]) == (200, 200)
    assert bench.notes() == ["first", "middle", "last"]


def test_after_a_killed_host_the_redelivery_resumes_from_s3(each_sdk, bench, s3_state):
    sqs = support.sqs_client(s3_state)
    url = sqs.create_queue(QueueName="orders", Attributes={"VisibilityTimeout": "2"})["QueueUrl"]
    support.send_all(sqs, url, ["gated"])
    with (
        bench.host() as first,
        support.bridge({"queue": {"url": url, "region": support.REGION}, "target": {"url": first.url}}),
    ):
        eventually(lambda: "middle" in bench.notes())
        first.child.kill()
        first.child.wait()
        with bench.host(listen=first.url.split("/")[2]):
            eventually(lambda: depth(sqs, url) == (0, 0))
    assert bench.notes() == ["first", "middle", "middle", "last"]


def test_a_host_that_was_taken_over_cannot_go_on_even_after_the_end(bench, s3_state):
    with bench.host() as first, bench.host() as second, ThreadPoolExecutor() as pool:
        stuck = pool.submit(first.call, event("gated"))
        eventually(lambda: "middle" in bench.notes())
        assert second.call(event("gated"))[0] == 200
        (bench.folder / "gate").touch()
        # It has the result if the other host had finished by the time that it noticed.
        status, reply = stuck.result()
        assert status == 200 or reply["errorType"] == "ExecutionMoved"
    assert bench.notes() == ["first", "middle", "middle", "last"]


def test_sigterm_hands_a_waiting_execution_to_another_pod(bench, s3_state):
    with bench.host() as first, bench.host() as second, ThreadPoolExecutor() as pool:
        call = pool.submit(first.call, event("waits"))
        eventually(lambda: first.metric("invocation_duration_seconds_count") or bench.notes())
        first.child.terminate()
        assert (call.result()[0], second.call(event("waits"))[0]) == (503, 200)
    assert bench.notes() == ["before", "after"] and bench.gaps()[0] >= 2


def test_a_call_that_only_waits_is_let_go_by_a_poller_that_drains(bench):
    with support.embedded_queue() as endpoint, bench.host() as running:
        sqs = support.sqs_client(endpoint)
        url, _ = support.queue_with_dead_letters(sqs, "orders", 2)
        spec = {"queue": {"url": url}, "target": {"url": running.url, "timeout": "1h"}, "batchSize": 1}
        spec["filters"] = [{"pattern": '{"body": ["approval"]}'}]
        support.send_all(sqs, url, ["approval"])
        with support.bridge(spec) as poller:
            [callback_id] = bench.callback_ids()
            eventually(lambda: "the execution waits" in running.log())
            poller.terminate()
            # The noise ends each long poll, which would otherwise hold the drain up for 20 s.
            eventually(lambda: support.send_all(sqs, url, ["noise"]) or poller.poll() == 0)
        with support.bridge(spec) as poller:
            eventually(lambda: running.metric("open_executions") == 1)
            # This is its last try, so the drain waits for it.
            poller.terminate()
            Api(running.url).approve(callback_id)
            eventually(lambda: support.send_all(sqs, url, ["noise"]) or poller.poll() == 0)
        assert bench.notes() == ["before", callback_id, "after"]
        assert running.metric('calls_total{result="ok"') == 1


def test_a_store_that_takes_no_writes_makes_the_host_unready_until_it_does(bench):
    state = bench.folder / "state"
    with bench.host() as running:
        state.rename(bench.folder / "away")
        state.write_text("no folder can be made in here")
        eventually(lambda: running.call(event("waits"))[0] == 503 and not running.is_ready())
        assert "checkpoints cannot be stored" in running.request("GET", "/readyz")[1]
        state.unlink()
        eventually(running.is_ready)
        assert running.call(event("waits"))[0] == 200


def test_a_bucket_in_another_region_is_signed_for_that_region(bench, s3_state):
    bench.env["AWS_REGION"] = "us-west-2"
    with support.recording_proxy(s3_state) as (proxy, requests):
        bench.env["AWS_ENDPOINT_URL_S3"] = proxy
        with bench.host():
            scopes = {headers["Authorization"].split("/")[2] for headers in requests if "Authorization" in headers}
    assert scopes == {support.REGION}
