"""AWS's conformance suite for durable functions, unchanged, against `sqs-bridge host`.

The suite's command line deploys with CloudFormation. So this calls its validator directly, with a real Lambda client
and stand-ins for the two services that only find a function and its log.
"""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import support
from aws_durable_execution_conformance_tests import config, sam, validate
from botocore.config import Config
from hosting import host, python
from support import eventually

REQUIREMENTS = validate.discover_test_files(config.TESTS_DIR)
FOLDER = Path(__file__).parent

# With more, invocations would wait for a worker long enough to change the order of events.
AT_ONCE, WORKERS = 12, 8


class CloudFormation:
    def get_paginator(self, _):
        function = {"ResourceType": "AWS::Lambda::Function"}
        summaries = [function | {"LogicalResourceId": name, "PhysicalResourceId": name} for name in REQUIREMENTS]
        return SimpleNamespace(paginate=lambda **_: [{"StackResourceSummaries": summaries}])

    def describe_stack_resource(self, LogicalResourceId, **_):
        return {"StackResourceDetail": {"PhysicalResourceId": LogicalResourceId}}


class Logs:
    def __init__(self, read):
        self.read = read

    def filter_log_events(self, filterPattern, **_):
        arn = re.search('"(.+?)"', filterPattern)[1]
        lines = enumerate(self.read().splitlines())
        return {"events": [{"timestamp": number, "message": line} for number, line in lines if f'"{arn}"' in line]}


def name_requirement(params, **_):
    context = {"custom": {"requirement": params["FunctionName"]}}
    params["ClientContext"] = base64.b64encode(json.dumps(context).encode()).decode()


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """The future result of each selected requirement. They mostly wait, so they run side by side."""
    folder = tmp_path_factory.mktemp("conformance")
    options = ["--durable", f"--state=file://{folder}"]
    selected = [
        item.callspec.params["requirement"] for item in request.session.items if item.originalname == "test_requirement"
    ]
    with (
        host(
            python("entry.callee"), *options, folder=FOLDER, env={"AWS_LAMBDA_FUNCTION_NAME": "callee"}, workers=2
        ) as callee,
        host(
            python("entry.handler"),
            *options,
            f"--function=callee={callee.url}",
            folder=FOLDER,
            env={"MARKS": folder},
            workers=WORKERS,
        ) as caller,
        ThreadPoolExecutor(AT_ONCE) as usual,
        ThreadPoolExecutor(AT_ONCE) as slow,
    ):
        eventually(lambda: caller.metric("workers") == WORKERS)
        settings = Config(
            retries={"mode": "standard", "max_attempts": 20}, max_pool_connections=2 * AT_ONCE, proxies={}
        )
        client = boto3.client("lambda", support.REGION, endpoint_url=caller.admin_url, config=settings)
        client.meta.events.register("before-parameter-build.lambda.Invoke", name_requirement)
        invoker = sam.Invoker("stack", lambda_client=client, cfn_client=CloudFormation())
        clients = {"lambda": client, "cloudformation": CloudFormation(), "logs": Logs(caller.log)}

        def start(name):
            # The suite waits 20 s for a log.
            pool = slow if "ExpectedLogs" in Path(REQUIREMENTS[name]).read_text() else usual
            arguments = name, name, REQUIREMENTS[name], invoker, folder, support.REGION, clients, folder / "histories"
            return pool.submit(validate.validate_description, *arguments)

        yield {name: start(name) for name in selected}


def test_the_whole_suite_is_installed():
    assert len(REQUIREMENTS) == 155


@pytest.mark.parametrize("requirement", sorted(REQUIREMENTS))
def test_requirement(requirement, results):
    result = results[requirement].result()
    assert result.passed, "\n".join(result.errors)
