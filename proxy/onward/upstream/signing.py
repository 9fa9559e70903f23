"""Signing for AWS afresh, since a client's signature covers the host and the body, and Onward changes both."""

from __future__ import annotations

import asyncio
import re
from typing import Any

from onward.errors import SettingError
from onward.upstream.address import Address
from onward.upstream.headers import Headers, find_credentials, get_header, is_aws_signed, without_headers

NEEDS_EXTRA = "Signing for AWS needs the `aws` extra. In Onward's folder, run: pip install '.[aws]'"
OF_THE_SIGNATURE = (b"authorization", b"x-amz-date", b"x-amz-security-token", b"x-amz-content-sha256")
_HOST = re.compile(r"(?:^|\.)(bedrock-mantle|aws-external-anthropic|bedrock)[a-z-]*\.([a-z]{2}(?:-[a-z]+)+-\d)\.")
_SCOPE = re.compile(r"Credential=[^/,]*/\d{8}/([a-z\d-]+)/([a-z\d-]+)/aws4_request")


class CannotSign(Exception):
    pass


class Signer:
    """With the standard chain of credentials. Raises SettingError."""

    def __init__(self, address: Address) -> None:
        try:
            import botocore.session
        except ModuleNotFoundError:
            raise SettingError(NEEDS_EXTRA) from None
        self._new_session, self._host = botocore.session.Session, _HOST.search(address.host)
        self._credentials: Any = None
        self._region = ""

    def forget(self) -> None:
        """After a refusal: a log-in may have rewritten the file that the credentials came from."""
        self._credentials = None

    async def signed(self, method: str, url: str, headers: Headers, body: bytes) -> Headers:
        """A request that bears a key of its own keeps that. Raises CannotSign."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        if find_credentials(headers) and not is_aws_signed(headers):
            return headers
        held = self._credentials
        is_ready = held and not (hasattr(held, "refresh_needed") and held.refresh_needed())
        credentials = held.get_frozen_credentials() if is_ready else await asyncio.to_thread(self._load)
        service, region = self._scope(url, headers)
        kept = without_headers(headers, *OF_THE_SIGNATURE)
        covered = {name.decode(): value.decode("latin-1") for name, value in kept if name.startswith(b"x-amz")}
        request = AWSRequest(method, url, covered, body)
        SigV4Auth(credentials, service, region).add_auth(request)
        added = [(name.lower().encode(), str(value).encode("latin-1")) for name, value in request.headers.items()]
        return [*without_headers(kept, *(name for name, _ in added)), *added]

    def _scope(self, url: str, headers: Headers) -> tuple[str, str]:
        """The service and the region: the host's, else those that the client signed for, else the usual ones."""
        if self._host:
            return self._host[1], self._host[2]
        if theirs := _SCOPE.search(get_header(headers, b"authorization")):
            return theirs[2], theirs[1]
        if not self._region:
            raise CannotSign("no region is known; set AWS_DEFAULT_REGION")
        return "bedrock-mantle" if "/anthropic/" in url else "bedrock", self._region

    def _load(self) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if self._credentials is None:
                session = self._new_session()
                self._credentials, self._region = session.get_credentials(), session.get_config_variable("region") or ""
            if self._credentials is None:
                raise CannotSign("it found no AWS credentials; set AWS_PROFILE, or log in with the AWS CLI")
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:  # its words may quote what a helper printed
            self._credentials = None
            raise CannotSign(f"its AWS credentials cannot be had ({type(error).__name__}); log in again") from None
