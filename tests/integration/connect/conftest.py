import hashlib
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest


@pytest.fixture(scope="session")
def sts_extra(http_mock, s3):
    """A Connection extra for a mock STS, whose keys are a digest of the request and expire according to `DurationSeconds`."""

    def issue_credentials(request):
        parameters = dict(parse_qsl(request.body.decode()))
        signer = re.findall(r"Credential=([^/]+)", request.headers["Authorization"] or "")
        digest = hashlib.sha256(repr([sorted(parameters.items()), signer]).encode()).hexdigest()[:16]
        expiration = datetime.now(UTC) + timedelta(
            seconds=min(int(parameters.get("DurationSeconds", 3600)) - 300, 3600)
        )
        keys = f"<AccessKeyId>ASIA{digest}</AccessKeyId><SecretAccessKey>hush-{digest}</SecretAccessKey>"
        keys += f"<SessionToken>ticket-{digest}</SessionToken><Expiration>{expiration.isoformat()}</Expiration>"
        action = parameters["Action"]
        return f"<{action}Response><{action}Result><Credentials>{keys}</Credentials></{action}Result></{action}Response>".encode()

    http_mock.routes["/sts/"] = issue_credentials
    return {
        "role_arn": "arn:aws:iam::123456789012:role/loader",
        "service_config": {"sts": {"endpoint_url": f"{http_mock.url}/sts/"}},
    }
