"""`sqs-bridge host --durable` with AWS's own durable SDK, unchanged."""

import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
from hosting import host, node, python
from support import depth, eventually


def event(body):
    return {"Records": [{"messageId": "1", "body": body}]}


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
        return list(self.folder.glob("state/*/*"))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(params=[python, node])
def each_sdk(bench, request):
    bench.runtime = request.param


@pytest.fixture
def moto(bench):
    """Moves the bench's store to S3."""
    with support.moto() as endpoint:
        s3 = support.sqs_client(endpoint, "s3")
        s3.create_bucket(Bucket="state", CreateBucketConfiguration={"LocationConstraint": support.REGION})
        bench.state, bench.env = "s3://state/orders", {"NOTES": bench.folder, "AWS_ENDPOINT_URL_S3": endpoint}
        yield endpoint


def test_a_step_that_fails_twice_succeeds_after_its_delays(each_sdk, bench):
    with bench.host() as running:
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
    with bench.host("--keep-state=1s"):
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


def test_callbacks_and_chained_invokes_are_refused_in_words(bench):
    with bench.host() as running:
        for workflow in ["callback", "invokes"]:
            assert "does not support" in running.call(event(workflow))[1]["errorMessage"]


def test_a_killed_worker_and_a_timed_out_one_repeat_no_finished_step(each_sdk, bench):
    for options, interrupt in [
        ([], lambda: os.kill(int(bench.notes(2)[-1]), signal.SIGKILL)),
        (["--timeout=5s"], list),
    ]:
        with bench.host(*options) as running, ThreadPoolExecutor() as pool:
            call = pool.submit(running.call, event("gated"))
            eventually(lambda: "middle" in bench.notes())
            interrupt()
            assert (call.result()[0], bench.notes()) == (200, ["first", "middle", "middle", "last"])
            assert running.metric('replays_total{cause="crash"') == 1
        (bench.folder / "notes").unlink()


def test_a_second_call_takes_over_and_the_step_under_way_is_not_repeated(bench):
    with bench.host(workers=2) as running, ThreadPoolExecutor() as pool:
        eventually(lambda: running.metric("workers") == 2)
        first = pool.submit(running.call, event("gated"))
        eventually(lambda: "middle" in bench.notes())
        assert running.call(event("gated"))[0] == 429
        (bench.folder / "gate").touch()
        assert (first.result()[1]["errorType"], running.call(event("gated"))[0]) == ("ExecutionMoved", 200)
    assert bench.notes() == ["first", "middle", "last"]


def test_after_a_killed_host_the_redelivery_resumes_from_s3(each_sdk, bench, moto):
    sqs = support.sqs_client(moto)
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


def test_a_host_that_was_taken_over_cannot_go_on_even_after_the_end(bench, moto):
    with bench.host() as first, bench.host() as second, ThreadPoolExecutor() as pool:
        stuck = pool.submit(first.call, event("gated"))
        eventually(lambda: "middle" in bench.notes())
        # The SDK stores a step's start in the background, and a take-over that meets that write gives way.
        status, reply = second.call(event("gated"))
        if status != 200:
            assert (reply["errorType"], second.call(event("gated"))[0]) == ("ExecutionMoved", 200)
        (bench.folder / "gate").touch()
        assert stuck.result()[1]["errorType"] == "ExecutionMoved"
    assert bench.notes() == ["first", "middle", "middle", "last"]


def test_sigterm_hands_a_waiting_execution_to_another_pod(bench, moto):
    with bench.host() as first, bench.host() as second, ThreadPoolExecutor() as pool:
        call = pool.submit(first.call, event("waits"))
        eventually(lambda: first.metric("invocation_duration_seconds_count") or bench.notes())
        first.child.terminate()
        assert (call.result()[0], second.call(event("waits"))[0]) == (503, 200)
    assert bench.notes() == ["before", "after"] and bench.gaps()[0] >= 2
