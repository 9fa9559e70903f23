"""Short names are only parsed here: nothing is sent."""

import pytest

from onward.cli.providers import find_routes
from onward.errors import SettingError
from onward.settings import load_settings

A = "http://127.0.0.1:1/v1"
B = "http://127.0.0.1:2"


def routes_by_provider(flags, environment):
    return {route.provider.name: route for route in find_routes(load_settings(flags, environment), environment)}


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        ({}, {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k", "OPENAI_BASE_URL": ""}, {}),
        ({"upstream": A}, {"OPENAI_BASE_URL": B}, {"openai": A}),
        ({}, {"OPENAI_API_BASE": A}, {"openai": A}),
        ({}, {"ANTHROPIC_BASE_URL": B}, {"anthropic": B}),
        ({"upstream": A}, {"ANTHROPIC_BASE_URL": B}, {"openai": A, "anthropic": B}),
        ({"upstream": "anthropic"}, {}, {"anthropic": "https://api.anthropic.com"}),
    ],
)
def test_a_provider_is_routed_only_when_its_upstream_is_known(flags, environment, expected):
    assert {name: str(route.address) for name, route in routes_by_provider(flags, environment).items()} == expected


def test_configured_keys_stay_with_the_configured_upstream():
    keys = {"ONWARD_API_KEY": "main", "ONWARD_SUMMARY_API_KEY": "summary"}
    routes = routes_by_provider({"anthropic_upstream": B}, {"OPENAI_BASE_URL": A, **keys})
    held = {name: (route.settings.api_key, route.settings.summary_api_key) for name, route in routes.items()}
    assert held == {"anthropic": ("main", "summary"), "openai": (None, None)}


@pytest.mark.parametrize("environment", [{"OPENAI_BASE_URL": A, "OPENAI_API_BASE": B}, {"OPENAI_BASE_URL": "nonsense"}])
def test_a_variable_that_cannot_be_followed_is_named(environment):
    with pytest.raises(SettingError, match="OPENAI_BASE_URL"):
        routes_by_provider({}, environment)
