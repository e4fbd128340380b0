"""Fixtures for the tests of durable functions."""

import pytest
import support
from durable_bench import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def s3_state(bench):
    """Moves the bench's store to moto's S3, and gives moto's address."""
    with support.moto() as endpoint:
        s3 = support.sqs_client(endpoint, "s3")
        s3.create_bucket(Bucket="state", CreateBucketConfiguration={"LocationConstraint": support.REGION})
        bench.state, bench.env = "s3://state/orders", {"NOTES": bench.folder, "AWS_ENDPOINT_URL_S3": endpoint}
        yield endpoint
