"""`sqs-bridge host` with AWS's own runtime clients, unchanged."""

import json
import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
from hosting import host, node, python, rust
from support import depth, eventually

RUNTIMES = [python, node, rust]


@pytest.fixture(scope="module")
def sqs():
    with support.embedded_queue() as endpoint:
        yield support.sqs_client(endpoint)


@pytest.fixture
def queue(sqs):
    return sqs.create_queue(QueueName=uuid.uuid4().hex, Attributes={"VisibilityTimeout": "900"})["QueueUrl"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_ending_of_a_call_ends_right_in_the_queue(runtime, sqs, queue):
    with host(runtime("plain.handler"), "--timeout=3s") as running:
        support.send_all(sqs, queue, ["ok", "fail", "ok"])
        with support.bridge({"queue": {"url": queue}, "target": {"url": running.url}}):
            eventually(lambda: depth(sqs, queue) == (0, 1))
            for failures, body in enumerate(["raise", "hang", "crash"], 1):
                support.send_all(sqs, queue, [body])
                eventually(lambda failures=failures: running.metric('calls_total{result="failed"') == failures)
                support.send_all(sqs, queue, ["ok"])
                eventually(lambda failures=failures: depth(sqs, queue) == (0, 1 + failures))
        assert [running.metric(f'worker_restarts_total{{cause="{cause}"') for cause in ("timeout", "exit")] == [1, 1]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_handler_that_cannot_start_is_not_ready_and_its_message_stays(runtime, sqs, queue):
    with host(runtime("plain.handler"), env={"FAIL_TO_START": 1}, ready=False) as running:
        support.send_all(sqs, queue, ["ok"])
        with support.bridge({"queue": {"url": queue}, "target": {"url": running.url}}):
            eventually(lambda: running.metric("worker_restarts_total") > 1 and running.metric("calls_total") > 1)
            assert not running.is_ready() and depth(sqs, queue) == (0, 1)
            assert running.metric("calls_total") == running.metric('calls_total{result="refused"')
        assert "FAIL_TO_START" in running.log()


def test_the_context_the_log_and_boto3s_invoke():
    with host(
        python("plain.probe"), env={"AWS_LAMBDA_FUNCTION_NAME": "orders", "AWS_REGION": support.REGION}
    ) as running:
        request_id, deadline = str(uuid.uuid4()), str(int(time.time() + 60) * 1000)
        _, context = running.call(
            {}, x_request_id=request_id, x_sqs_bridge_deadline_ms=deadline, x_amzn_trace_id="Root=1"
        )
        assert (context["requestId"], context["trace"]) == (request_id, "Root=1")
        assert 0 < context["millisecondsLeft"] <= 60_000
        assert context["arn"] == "arn:aws:lambda:eu-west-1:000000000000:function:orders"
        assert "a line of the handler's log" in running.log()

        client = support.sqs_client(running.url, "lambda")
        assert json.load(client.invoke(FunctionName="orders")["Payload"])["trace"].startswith("Root=1-")
        assert client.invoke(FunctionName="orders", Payload="1")["FunctionError"] == "Unhandled"
        assert running.request("POST", "/", "x" * (6 * 2**20 + 101))[0].status == 413
        assert running.call({"padding": 6 * 2**20})[1]["errorType"] == "Function.ResponseSizeTooLarge"


@pytest.mark.parametrize("ending", ["timeout", "crash", "terminate", "kill"])
def test_all_that_a_worker_started_ends_with_it(ending, tmp_path):
    with host(python("plain.probe"), "--timeout=2s") as running:
        event = {"timeout": {"waitFor": "/never"}, "crash": {"crashes": True}}.get(ending, {})
        _, reply = running.call({"pidFile": str(tmp_path / "pids"), **event})
        assert reply.get("errorType") == {"timeout": "Sandbox.Timedout", "crash": "Runtime.ExitError"}.get(ending)
        pids = (tmp_path / "pids").read_text().split()
        assert len(pids) == 3
        if not event:
            assert all(os.path.exists(f"/proc/{pid}") for pid in pids)
            getattr(running.child, ending)()
        eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))


def test_a_command_that_cannot_be_run_ends_the_host_and_is_named():
    with host(["no-such-program"], ready=False) as running:
        assert running.child.wait(60) == 1
        assert "cannot run no-such-program; check the command" in running.log()


def test_by_default_a_fixed_path_belongs_to_one_call_at_a_time(tmp_path):
    event = {"folder": str(tmp_path), "waitFor": str(tmp_path / "gate")}
    with host(python("plain.through_a_file")) as running, ThreadPoolExecutor() as pool:
        first = pool.submit(running.call, event | {"text": "a"})
        eventually((tmp_path / "gatea").exists)
        assert (running.call(event | {"text": "b"})[0], running.metric("workers")) == (429, 1)
        (tmp_path / "gate").touch()
        assert first.result() == (200, "a")


def test_several_workers_have_a_temporary_folder_each(tmp_path):
    with host(python("plain.through_a_file"), workers=3, env={"TMPDIR": tmp_path}) as running:
        eventually(lambda: running.metric("workers") == 3)
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(running.call, {"waitFor": str(tmp_path / "gate"), "text": text}) for text in "abc"]
            eventually(lambda: len(list(tmp_path.glob("gate?"))) == 3)
            (tmp_path / "gate").touch()
        assert [call.result()[1] for call in calls] == list("abc")


def test_the_runtime_api_accepts_with_a_body():
    script = """if True:
        import os, urllib.request as web
        api = f"http://{os.environ['AWS_LAMBDA_RUNTIME_API']}/2018-06-01/runtime"
        for path in ["init/error", "invocation/1/response", "invocation/1/error"]:
            reply = web.urlopen(f"{api}/{path}", b"{}")
            print(path, reply.status, reply.read().decode(), flush=True)
    """
    with host([sys.executable, "-c", script], ready=False) as running:
        for path in ["init/error", "1/response", "1/error"]:
            eventually(lambda path=path: f'{path} 202 {{"status":"OK"}}' in running.log())


@pytest.mark.parametrize("report", [False, None])
def test_a_normal_return_is_done_whatever_words_it_holds(report, sqs, queue):
    with host(python("plain.echo" if report is False else "plain.quoted")) as running:
        support.send_all(sqs, queue, ["ok", '{"errorType": "a word in a message"}'])
        spec = {"queue": {"url": queue}, "target": {"url": running.url}, "reportBatchItemFailures": report}
        with support.bridge(spec):
            eventually(lambda: depth(sqs, queue) == (0, 0))


def test_a_busy_host_refuses_and_sigterm_lets_the_open_call_end(tmp_path):
    with host(python("plain.probe")) as running, ThreadPoolExecutor() as pool:
        call = pool.submit(running.call, {"waitFor": str(tmp_path / "gate")})
        eventually(lambda: running.metric("busy_workers") == 1)
        assert running.call({"padding": "x" * 2**22})[0] == 429
        running.child.terminate()
        eventually(lambda: "draining" in running.log())
        (tmp_path / "gate").touch()
        assert (call.result()[0], running.child.wait(60)) == (200, 0)


@pytest.mark.parametrize("language", ["python", "node"])
def test_the_examples_keep_only_the_bad_record(language):
    folder = support.ROOT / "examples" / language
    with host(
        python("app.handler") if language == "python" else node("index.handler", folder), folder=folder
    ) as running:
        records = [{"messageId": body, "body": body} for body in ['{"id": 1}', "not JSON"]]
        assert running.call({"Records": records}) == (200, {"batchItemFailures": [{"itemIdentifier": "not JSON"}]})


@pytest.mark.parametrize(
    ("variables", "partition"),
    [
        ({"AWS_ROLE_ARN": "arn:aws-cn:iam::111122223333:role/r", "AWS_REGION": "cn-north-1"}, "aws-cn"),
        ({"AWS_ROLE_ARN": "arn:aws:iam::444455556666:role/r", "AWS_ACCOUNT_ID": "111122223333"}, "aws"),
    ],
)
def test_the_arn_has_the_account_and_the_partition_of_the_pod(variables, partition):
    with host(python("plain.probe"), env=variables) as running:
        fields = running.call({})[1]["arn"].split(":")
        assert (fields[1], fields[4]) == (partition, "111122223333")
