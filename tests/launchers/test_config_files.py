import pytest

from onward.launchers.config_files import parse_config


@pytest.mark.parametrize("suffix", [".yml", ".yaml", ".YAML"])
def test_yaml_is_read_under_each_of_its_suffixes(suffix):
    assert parse_config("model: x", suffix, f"aider{suffix}") == {"model": "x"}
