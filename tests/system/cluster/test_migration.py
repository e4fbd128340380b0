"""docs/from-lambda.md: six Lambda functions in moto are exported, imported and applied, with no file edited."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import base_image
import support
from kubernetes import HOST, IMAGE, build_and_load, buildah, run
from support import depth, eventually

CODE = Path(__file__).with_name("migrated_handlers.py")
ACCOUNT = "123456789012"

# Each would change if YAML, the shell or Kubernetes read it as anything but text.
AWKWARD = ["yes", "Off", "n", "~", "", "012", "0o7", "0x1F", "1_000", "1e3", "12:30", "2027-01-06", ".inf", "=", "<<"]
AWKWARD += [" a ", "a: b #c", "$(HOME) $$", "one\n two\n", "\t\"'\\", "é\u2028\x85😀"]
VARIABLES = {f"V{number}": value for number, value in enumerate(AWKWARD)} | {"ON": "1", "NO": "2"}

# The first is a zip function. The others run the image that its Dockerfile builds.
FUNCTIONS = {
    "Standard_Zip": {"Runtime": "python3.11", "Handler": "app.handler"},
    "fifo": {},
    "filtered": {"ImageConfig": {"Command": ["app.handler"]}},
    "limited": {"ImageConfig": {"EntryPoint": ["/lambda-entrypoint.sh"], "Command": ["app.handler"]}},
    "slow": {"ImageConfig": {"Command": ["app.slow"]}},
    "durable": {"ImageConfig": {"Command": ["app.durable"]}},
}


def create_queue(sqs, function):
    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if function == "fifo" else {}
    name = f"migrated-{function}" + (".fifo" if fifo else "")
    return sqs.create_queue(QueueName=name, Attributes={"VisibilityTimeout": "3"} | fifo)["QueueUrl"]


def create_functions(moto, report_to):
    """Gives the URL of each function's queue."""
    lambdas, sqs, iam = (support.sqs_client(moto, name) for name in ["lambda", "sqs", "iam"])
    role = iam.create_role(RoleName="migrated", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    archive, queues = io.BytesIO(), {}
    with zipfile.ZipFile(archive, "w") as code:
        code.write(CODE, "app.py")
    for name, settings in FUNCTIONS.items():
        package = {"PackageType": "Image", "Code": {"ImageUri": "localhost/standard-zip:1"}}
        if "Runtime" in settings:
            package = {"Code": {"ZipFile": archive.getvalue()}}
        environment = {"Variables": VARIABLES | {"REPORT_TO": report_to}}
        common = {"FunctionName": name, "Role": role, "Timeout": 60, "MemorySize": 256, "Environment": environment}
        lambdas.create_function(**common, **package, **settings)
        queues[name] = create_queue(sqs, name)
        mapping = {"EventSourceArn": support.arn_of(sqs, queues[name]), "FunctionName": name, "BatchSize": 10}
        if name == "filtered":
            mapping["FilterCriteria"] = {"Filters": [{"Pattern": json.dumps({"body": {"Subject": ["order"]}})}]}
        lambdas.create_event_source_mapping(**mapping)
    lambdas.put_function_concurrency(FunctionName="limited", ReservedConcurrentExecutions=2)
    return queues


def export(lambdas, folder):
    functions = {name: lambdas.get_function(FunctionName=name) for name in FUNCTIONS}
    # moto does not know durable functions.
    functions["durable"]["Configuration"]["DurableConfig"] = {"ExecutionTimeout": 600, "RetentionPeriodInDays": 1}
    (folder / "functions.json").write_text("\n".join(json.dumps(each, indent=4) for each in functions.values()))
    mappings = lambdas.list_event_source_mappings()
    (folder / "mappings.json").write_text(json.dumps(mappings, indent=4, default=str))


def test_six_functions_run_unchanged(namespace, moto, tmp_path):
    lambdas, sqs, sns = (support.sqs_client(moto, name) for name in ["lambda", "sqs", "sns"])
    notes, out = [], tmp_path / "out"
    with support.function(notes.append, HOST) as report_to:
        queues = create_functions(moto, report_to)
        export(lambdas, tmp_path)
        # moto calls a queue's function for as long as the queue exists, even through a mapping that is disabled.
        for name, url in queues.items():
            sqs.delete_queue(QueueUrl=url)
            create_queue(sqs, name)
        files = [tmp_path / "mappings.json", "--functions", tmp_path / "functions.json", "--out-dir", out]
        run(support.BINARY, "import", *files, "--image=localhost/{function}:1", f"--bridge-image={IMAGE}")

        base_image.write_context(tmp_path / "base")
        buildah(tmp_path, "build", "--isolation", "chroot", "-t", base_image.NAME, tmp_path / "base")
        (out / "functions/standard-zip/code").mkdir()
        shutil.copy(CODE, out / "functions/standard-zip/code/app.py")
        build_and_load(out / "functions/standard-zip", "localhost/standard-zip:1", tmp_path)
        namespace.kubectl("apply", "-k", out)

        for binding in namespace.get("qb")["items"]:
            namespace.edit(binding["metadata"]["name"], {"suspend": False})
        topic = sns.create_topic(Name="migrated")["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=support.arn_of(sqs, queues["filtered"]))
        for subject in ["order", "other"]:
            sns.publish(TopicArn=topic, Subject=subject, Message=subject)
        for name in set(FUNCTIONS) - {"filtered"}:
            group = {"MessageGroupId": "g"} if name == "fifo" else {}
            support.send_all(sqs, queues[name], [{"MessageBody": str(number)} | group for number in range(3)])
        eventually(lambda: all(depth(sqs, url) == (0, 0) for url in queues.values()), seconds=180)

    def bodies(name):
        arn = f"arn:aws:lambda:{support.REGION}:{ACCOUNT}:function:{name}"
        return [body for note in notes if note["arn"] == arn for body in note["bodies"]]

    assert [json.loads(body)["Message"] for body in bodies("filtered")] == ["order"]
    assert bodies("fifo") == ["0", "1", "2"]
    assert all(sorted(bodies(name)) == ["0", "1", "2"] for name in set(FUNCTIONS) - {"filtered"})
    for note in notes:
        assert (note["memory"], {name: note["environment"].get(name) for name in VARIABLES}) == (256, VARIABLES)
    assert namespace.get("qb", "migrated-limited-limited")["spec"]["target"]["scale"]["maxReplicas"] == 2
