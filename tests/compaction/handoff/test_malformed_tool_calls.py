"""Models write calls in every wrong way. None may stop a handoff from being made."""

import random

import pytest

from onward.agents import MERGED_PROFILE
from onward.compaction.checkpoint import Trigger
from onward.compaction.planner import plan
from onward.compaction.pruning.prune import prune
from tests.support.conversation import Conversation
from tests.support.desk import Desk
from tests.support.reply import Call

KEYS = [
    "path",
    "file_path",
    "paths",
    "files",
    "command",
    "cmd",
    "input",
    "content",
    "file_text",
    "old_string",
    "new_string",
    "oldText",
    "newText",
    "edits",
    "diff",
    "patch",
    "todos",
    "plan",
    "status",
    "id",
    "task_id",
    "targets",
    "workdir",
    "query",
    "url",
    "skill",
    "description",
    "message",
    "run_in_background",
    "offset",
]
WORDS = [
    "cat",
    "cd",
    "sed",
    "-i",
    "-n",
    "-e",
    "mv",
    "cp",
    "rm",
    "git",
    "checkout",
    "echo",
    "onward-recall",
    "tee",
    "apply_patch",
    "python",
    "a.py",
    "b/a.py",
    "/r/a.py",
    ".",
    "..",
    "/",
    "~\n''",
    '""',
    "s/a/b/",
    "'s/\\(/x/'",
    "1,5p",
    "$X",
    "$(",
    ")",
    "(",
    "|",
    "&&",
    ";",
    "&",
    ">",
    ">>",
    "<<",
    "<<E",
    "<<'E'",
    "E",
    "\\",
    "-",
    "@3",
    "@0",
    "unchanged",
    "1\tline",
]
WORDS += ["\n", "\n@@\n", "*** Update File: a.py\n", "*** Add File: \n", "+++ b/a.py\n", "-x\n", "\ud83d", "\0", ""]


def text(dice):
    return " ".join(dice.choices(WORDS, k=dice.choice([0, 1, 2, 4, 9, 150])))


def value(dice, depth=0):
    if depth > 1 or dice.random() < 0.7:
        return text(dice)
    inner = {key: value(dice, depth + 1) for key in dice.sample(KEYS, 3)}
    return dice.choice([None, True, 7, [], inner, [inner], [text(dice), None]])


@pytest.mark.parametrize("seed", range(12))
def test_any_call_and_result_can_be_answered_pruned_and_folded(seed):
    dice, conversation, desk = random.Random(seed), Conversation().user("What is in a.py?"), Desk(20_000)
    for _ in range(60):
        name = dice.choice(["Bash", "Bash", "Edit", "Read", "onward_recall", dice.choice(list(MERGED_PROFILE.tools))])
        arguments = {key: value(dice) for key in [*dice.sample(KEYS, 3), "command", "path"]}
        desk.view(conversation.step(text(dice), call=Call(name, arguments)).body())
    situation = desk.situation(conversation.body(), forced=Trigger.MANUAL)
    assert desk.request.is_valid_view(prune(situation, situation.checkpoint))
    assert plan(situation).checkpoint.handoff
