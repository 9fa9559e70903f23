"""Models write tool calls in every wrong way. None may stop a handoff from being made."""

import random

import pytest

from onward.agents import MERGED_PROFILE
from onward.compaction.checkpoint import Trigger
from onward.compaction.planner import plan
from onward.compaction.pruning.prune import prune
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner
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


def text(rng):
    return " ".join(rng.choices(WORDS, k=rng.choice([0, 1, 2, 4, 9, 150])))


def value(rng, depth=0):
    if depth > 1 or rng.random() < 0.7:
        return text(rng)
    inner = {key: value(rng, depth + 1) for key in rng.sample(KEYS, 3)}
    return rng.choice([None, True, 7, [], inner, [inner], [text(rng), None]])


@pytest.mark.parametrize("seed", range(12))
def test_any_tool_call_and_result_can_be_answered_pruned_and_compacted(seed):
    rng = random.Random(seed)
    conversation = Conversation().user("What is in a.py?")
    planner = OfflinePlanner(20_000)
    for _ in range(60):
        name = rng.choice(["Bash", "Bash", "Edit", "Read", "onward_recall", rng.choice(list(MERGED_PROFILE.tools))])
        arguments = {key: value(rng) for key in [*rng.sample(KEYS, 3), "command", "path"]}
        planner.view(conversation.step(text(rng), call=Call(name, arguments)).body())
    context = planner.context(conversation.body(), forced_trigger=Trigger.MANUAL)
    assert planner.request.is_valid_view(prune(context, context.checkpoint))
    assert plan(context).checkpoint.handoff
