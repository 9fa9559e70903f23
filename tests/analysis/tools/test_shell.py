"""A command counts as harmless only if it plainly is."""

import pytest

from onward.analysis.tools.shell import CommandKind, classify_command_line, find_printed_files, only_commits


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("cd /r && cat a.py 2>/dev/null | head -20", CommandKind.READ),
        ("bash -lc \"nl -ba a.py | sed -n '1,9p'\"", CommandKind.READ),
        ("grep -rn 'a|b' . | sort | head", CommandKind.SEARCH),
        ("git diff --stat", CommandKind.SEARCH),
        ("go test ./... 2>&1 | tail -5", CommandKind.CHECK),
        ("npm run lint", CommandKind.CHECK),
    ],
)
def test_plain_commands_are_recognised(line, kind):
    assert classify_command_line(line) is kind


@pytest.mark.parametrize(
    "line",
    [
        "cat a.py > b.py",
        "cat a.py; rm a.py",
        "cat $(./choose)",
        "cat <<E\ntext\nE",
        "cat 'unclosed",
        "sed -i 1d a.py",
        "sed -n 'w b.py' a.py",
        "sort -o a.py a.py",
        "find . -name '*.pyc' -delete",
        "git checkout .",
        "ruff check --fix",
        "rm -r build",
        "./deploy",
    ],
)
def test_any_other_command_may_do_anything(line):
    assert classify_command_line(line) is CommandKind.OTHER


def test_the_files_that_a_command_prints_are_its_operands():
    assert find_printed_files("head -n 5 a.py && sed -n '1,9p' 'b c.py' | grep x") == ["a.py", "b c.py"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git add a.py && git commit -m 'Fix' && git status", True),
        ("git commit -m \"$(cat <<'EOF'\nFix a.py\nEOF\n)\"", True),
        ('git commit -m "$(./describe a.py)"', False),
        ("git add a.py && git stash", False),
        ("git commit -m x > a.py", False),
        ("git status", False),
    ],
)
def test_a_commit_is_told_from_commands_that_may_change_files(line, expected):
    assert only_commits(line) is expected
