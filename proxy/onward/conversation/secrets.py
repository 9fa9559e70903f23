"""Taking keys and passwords out of text that Onward copies.

The model edits source files from these copies, so a false alarm costs a failed edit. A secret is therefore known by
its issuer's format, or by the name that it is assigned to together with a value that looks random; never by entropy
alone, which hashes and ids have too.
"""

from __future__ import annotations

import functools
import importlib
import re

REDACTED = "[secret]"  # no pattern matches it, so redacting twice changes nothing

# detect-secrets' detectors for formats that name their issuer. Its others also match hashes, or whole lines.
_DETECTORS = {
    "aws": "AWSKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "twilio": "TwilioKeyDetector",
}
# The issuers that it lacks, model providers first.
_PREFIXED = (
    r"(?:sk-|xai-|gsk_|hf_|pplx-|nvapi-|r8_|tvly-|AIza|ya29\.|github_pat_|glpat-|npm_|pypi-|dckr_pat_|whsec_|sk_test_)"
    r"(?=[\w-]{0,200}?(?:[A-Z][a-z0-9]{1,8}){3}|[\w-]{0,40}?[0-9a-f]{24})[\w-]{20,}"
)
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
    # Its lines may be numbered, or escaped in a JSON string; the last is short.
    r"(?:(?:[\s\d→|:]|\\[rn]){1,16}[A-Za-z0-9+/]{40,}+={0,2})++(?:(?:[\s\d→|:]|\\[rn]){1,16}[A-Za-z0-9+/=]{4,40})?"
)
_IN_URL = re.compile(r"(://[^\s:/@]{0,100}:)([^\s/@]{8,200})(?=@)")
_ASSIGNED = re.compile(
    r"((?:KEY|TOKEN|SECRET|CREDENTIALS?|(?P<password>PASS(?:WORD|WD|PHRASE)?))(?:_BASE)?=[\"']?"  # as `env` prints it
    r"|(?i:(?:api|access|secret|private|account)[_-]?key|secret|token|password)\\?[\"']? {0,8}[:=] {0,8}\\?[\"']?"
    r"|(?:Bearer|Authorization: Basic) )"
    r"(?P<value>[^\s\"'`\\,;&<>(){}\[\]]{8,})"
)
_RUN = re.compile(r"[A-Za-z0-9+/]{12,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGITS_AMONG_LETTERS = re.compile(r"[0-9][A-Za-z]{1,20}[0-9]|[0-9][a-z]{0,3}[A-Z][a-z]{0,2}[A-Z]")


def redact(text: str) -> str:
    """`text` with `[secret]` in place of each secret, in time linear in its length."""
    text = _PRIVATE_KEY.sub(rf"\1{REDACTED}", text)
    text = _issued().sub(REDACTED, text)
    text = _IN_URL.sub(lambda found: found[1] + REDACTED if _is_password(found[2]) else found[0], text)
    return _ASSIGNED.sub(_without_value, text)


def _without_value(found: re.Match[str]) -> str:
    value = found["value"]
    if found.string.startswith(("(", "["), found.end()):  # code that fetches the secret
        return found[0]
    is_secret = _is_password(value) if found["password"] else _is_random(value)
    return found[1] + REDACTED if is_secret else found[0]


def _is_random(value: str) -> bool:
    """A name has its digits in one place, as in `base64Encoder`; a key has them all over."""
    return not value.startswith(("$", "./", "~/")) and any(map(_DIGITS_AMONG_LETTERS.search, _RUN.findall(value)))


def _is_password(value: str) -> bool:
    """As opposed to a variable, or a placeholder such as `changeme`."""
    return value[0] not in "$%{</" and any(map(str.isdigit, value)) and any(map(str.isalpha, value))


@functools.cache
def _issued() -> re.Pattern[str]:
    """Built on first use, as the library takes a fifth of a second to import."""
    detectors = (
        getattr(importlib.import_module(f"detect_secrets.plugins.{module}"), name)
        for module, name in _DETECTORS.items()
    )
    formats = "|".join([_PREFIXED, *(detector.denylist[0].pattern for detector in detectors)])
    # Trying only where a long word starts keeps the search linear.
    return re.compile(rf"(?:(?<![\w-])|(?<=\\n))(?=[\w.-]{{20}})(?:{formats})[\w-]*", re.ASCII)
