"""Parsing an upstream's URL, and mapping a client's path onto it."""

import pytest

from onward.upstream.address import Address


@pytest.mark.parametrize(
    ("upstream", "path", "query", "url"),
    [
        ("openai", "/v1/chat/completions", "", "https://api.openai.com/v1/chat/completions"),
        ("http://host/", "/v1/models", "a=1", "http://host/v1/models?a=1"),
        ("http://host/api/v4/", "/v1/models", "", "http://host/api/v4/models"),
        ("http://host/v1beta/openai", "/v1/models", "", "http://host/v1beta/openai/models"),
        ("http://host/v1", "/models", "", "http://host/v1/models"),
        ("http://host/gateway", "/v1/messages", "", "http://host/gateway/v1/messages"),
        ("http://host/v1", "/v1beta/models", "", "http://host/v1beta/models"),
        ("ollama", "/", "", "http://127.0.0.1:11434/"),
        ("http://host/gateway/v1", "/api/chat", "", "http://host/gateway/api/chat"),
        ("http://host/v1beta/openai", "/v1beta/models/m:count", "", "http://host/v1beta/models/m:count"),
        ("http://host/api/v1", "/api/v1/models", "", "http://host/api/v1/models"),
        ("http://host?api-version=1&b=2", "/x", "api-version=3", "http://host/x?b=2&api-version=3"),
    ],
)
def test_a_request_goes_under_the_upstreams_path(upstream, path, query, url):
    assert Address.parse(upstream).url(path, query) == url


@pytest.mark.parametrize("text", ["secret", "ftp://secret", "http://user:secret@host", "http://host:secret", "http://"])
def test_a_bad_upstream_is_refused_without_being_quoted(text):
    with pytest.raises(ValueError, match="must") as refused:
        Address.parse(text)
    assert "secret" not in str(refused.value)
