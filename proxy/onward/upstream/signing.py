"""Signing requests for AWS with Signature Version 4.

A client's signature covers the host and the body, and Onward changes both. So Onward signs each request afresh, with
the credentials that AWS's standard chain finds. botocore comes with the `aws` extra, and is imported only when needed.
"""

from __future__ import annotations

import asyncio
import re
from typing import Any

from onward.errors import SettingError, describe_missing_extra
from onward.upstream.address import Address
from onward.upstream.headers import Headers, find_credentials, get_header, is_aws_signed, without_headers

MISSING_EXTRA_MESSAGE = describe_missing_extra("Signing for AWS", "aws")
SIGNATURE_HEADERS = (b"authorization", b"x-amz-date", b"x-amz-security-token", b"x-amz-content-sha256")

_AWS_HOST = re.compile(
    r"(?:^|\.)(?P<service>bedrock-mantle|aws-external-anthropic|bedrock)[a-z-]*\.(?P<region>[a-z]{2}(?:-[a-z]+)+-\d)\."
)
_CREDENTIAL_SCOPE = re.compile(r"Credential=[^/,]*/\d{8}/(?P<region>[a-z\d-]+)/(?P<service>[a-z\d-]+)/aws4_request")


class SigningError(Exception):
    """A request cannot be signed. The message tells the user what to do, and holds no secret."""


class AwsSigner:
    """Signs the requests to one upstream. Creating it raises SettingError if botocore is not installed."""

    def __init__(self, address: Address) -> None:
        try:
            import botocore.session
        except ModuleNotFoundError:
            raise SettingError(MISSING_EXTRA_MESSAGE) from None
        self._create_session = botocore.session.Session
        self._host_scope = _AWS_HOST.search(address.host)
        self._credentials: Any = None
        self._default_region = ""

    def forget_credentials(self) -> None:
        """Load the credentials again for the next request, since a new log-in may have replaced the refused ones."""
        self._credentials = None

    async def sign(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        """Return the headers with a new signature, unless they hold an API key. Raises SigningError."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        if find_credentials(headers) and not is_aws_signed(headers):
            return headers
        credentials = await self._current_credentials()
        service, region = self._find_scope(url, headers)
        unsigned = without_headers(headers, *SIGNATURE_HEADERS)
        covered = {name.decode(): value.decode("latin-1") for name, value in unsigned if name.startswith(b"x-amz")}
        request = AWSRequest(method, url, covered, body)
        SigV4Auth(credentials, service, region).add_auth(request)
        signed = {name.lower().encode(): str(value).encode("latin-1") for name, value in request.headers.items()}
        return [*without_headers(unsigned, *signed), *signed.items()]

    def _find_scope(self, url: str, headers: Headers) -> tuple[str, str]:
        """Return the service and the region: from the host, else from the client's signature, else by default."""
        scope = self._host_scope or _CREDENTIAL_SCOPE.search(get_header(headers, b"authorization"))
        if scope:
            return scope["service"], scope["region"]
        if not self._default_region:
            raise SigningError("no region is known; set AWS_DEFAULT_REGION")
        service = "bedrock-mantle" if "/anthropic/" in url else "bedrock"
        return service, self._default_region

    async def _current_credentials(self) -> Any:
        """Return credentials that are valid now. Loading or refreshing them may block, and takes a worker thread."""
        cached = self._credentials
        is_expiring = hasattr(cached, "refresh_needed") and cached.refresh_needed()
        if cached and not is_expiring:
            return cached.get_frozen_credentials()
        return await asyncio.to_thread(self._load_credentials)

    def _load_credentials(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if self._credentials is None:
                session = self._create_session()
                self._default_region = session.get_config_variable("region") or ""
                self._credentials = session.get_credentials()
            if self._credentials is None:
                raise SigningError("it found no AWS credentials; set AWS_PROFILE, or log in with the AWS CLI")
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            self._credentials = None
            # Only the error's type is named, because its text may quote what a credential process printed.
            raise SigningError(
                f"its AWS credentials could not be loaded ({type(error).__name__}); log in again"
            ) from None
