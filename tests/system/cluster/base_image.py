"""A stand-in for AWS's Python base image: its layout and entry point, on AWS's own runtime client."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

NAME = "public.ecr.aws/lambda/python:3.11"
PACKAGES = [
    *["awslambdaric", "simplejson", "snapshot-restore-py", "aws-durable-execution-sdk-python"],
    *["boto3", "botocore", "s3transfer", "jmespath", "python-dateutil", "six", "urllib3"],
]
ENTRY_POINT = """#!/bin/sh
[ $# = 1 ] || exit 142
export _HANDLER="$1"
[ -n "$AWS_LAMBDA_RUNTIME_API" ] || exec /usr/local/bin/aws-lambda-rie /var/runtime/bootstrap
exec /var/runtime/bootstrap
"""
DOCKERFILE = """FROM scratch
COPY root /
ENV LAMBDA_TASK_ROOT=/var/task LAMBDA_RUNTIME_DIR=/var/runtime
WORKDIR /var/task
ENTRYPOINT ["/lambda-entrypoint.sh"]
"""


def write_context(folder):
    """Fills a folder with the image's Dockerfile and files, which are this machine's Python and shell."""
    root, python = folder / "root", Path(sys.executable).resolve()

    def copy(source, path):
        target = root / str(path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)

    library = Path(sysconfig.get_path("stdlib"))
    unneeded = shutil.ignore_patterns("test", "site-packages", "config-*", "idlelib", "ensurepip", "*.opt-?.pyc")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unneeded)
    for package in PACKAGES:
        for file in importlib.metadata.files(package):
            is_other_service = re.match(r"botocore/data/(?!lambda/).*/", str(file))
            if not is_other_service and file.parts[0] != "..":
                copy(file.locate(), f"/var/runtime/{file}")
    programs = [python, "/bin/sh"]
    libraries = subprocess.run(["ldd", *programs, *root.rglob("*.so")], text=True, capture_output=True).stdout
    for path in {"/etc/ssl/certs/ca-certificates.crt", *programs, *re.findall(r"(/\S+) \(0x", libraries)}:
        copy(path, path)
    scripts = {
        "lambda-entrypoint.sh": ENTRY_POINT,
        "var/runtime/bootstrap": f'#!/bin/sh\nPYTHONPATH=/var/runtime exec {python} -m awslambdaric "$_HANDLER"\n',
        "usr/local/bin/aws-lambda-rie": "#!/bin/sh\necho the emulator was started; exit 1\n",
    }
    for path, text in scripts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
        os.chmod(root / path, 0o755)
    (folder / "Dockerfile").write_text(DOCKERFILE)
