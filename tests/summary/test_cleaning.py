import random
import re

import pytest

from onward.analysis.text.control_tags import escape_control_tags
from onward.summary.cleaning import Flaw, clean_summary, find_flaw
from tests.support.samples import prose

BODY = "1. Request: fix the parser.\n2. Next: run the tests."
GOOD = """1. Requests: the user wants the CSV importer to accept semicolons and to keep its present speed.
2. Concepts: dialect sniffing, streaming reads, a 64 kB sample.
3. Files: importer/read.py now picks the delimiter; tests/test_read.py has three new cases.
4. Errors: quoted newlines broke the sniffer, which was fixed by sampling whole records.
5. Progress: all 41 tests pass, and the benchmark is unchanged within noise.
6. User messages: "support semicolons" and then "do not add a dependency".
7. Pending: describe the option in the manual.
8. Current work: editing docs/import.md, where the table of options is half done.
9. Next step: finish that table, as the user said "document it too"."""
CHINESE = """1. 请求：用户希望导入器支持分号，并且保持现有速度。
2. 概念：方言探测、流式读取。
3. 文件：读取模块现在会自动选择分隔符，新增三个测试。
4. 错误：引号内的换行曾导致探测失败，已改为按完整记录采样。
5. 进展：全部测试通过，性能没有变化。
6. 用户消息：“支持分号”，“不要增加依赖”。
7. 待办：在手册中说明这个选项。
8. 当前工作：正在编辑导入文档，选项表格完成了一半。
9. 下一步：完成表格，然后请用户确认。"""
TITLES = [
    "Primary Request and Intent",
    "Key Technical Concepts",
    "Files and Code Sections",
    "Errors and Fixes",
    "Problem Solving",
    "All User Messages",
    "Pending Tasks",
    "Current Work",
    "Optional Next Step",
]


def judge(reply, *, cut_off=False, target=2000, replaces=50_000):
    return find_flaw(
        reply,
        is_cut_off=cut_off,
        target_tokens=target,
        replaced_tokens=replaces,
        count_tokens=lambda text: len(text) // 4,
    )


@pytest.mark.parametrize(
    "tag",
    [
        "<summary>",
        "</SUMMARY>",
        "<Think>",
        '<analysis kind="x">',
        "</system-reminder>",
        "<summary_request>",
        "<|im_start|>",
        "<｜tool▁calls▁begin｜>",
        "<tool_call>",
        "<function=bash>",
        "<onward-recall n=1>",
        "</onward>",
    ],
)
def test_control_tags_are_defused_once(tag):
    assert (
        escape_control_tags(f"a{tag}b") == escape_control_tags(escape_control_tags(f"a{tag}b")) == f"a<\u200b{tag[1:]}b"
    )


@pytest.mark.parametrize(
    "code", ['<div id="a"></div>', "<SummaryCard />", "List<Summary>", "i<summary.length", "a < think", "f <| x |> g"]
)
def test_ordinary_code_is_left_alone(code):
    assert escape_control_tags(code) == code


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        "<summary>\n{}\n</summary>",
        "Here it is: <Summary>{}</Summary> Anything else?",
        "<summary>{}",
        "<analysis>a</analysis>\n<analysis>b</analysis><summary>{}</summary>",
        "<analysis>I will write <summary> after </analysis> here.</analysis>\n<summary>{}</summary>",
        "<analysis>never closed\n<summary>{}</summary>",
        "<summary><analysis>a</analysis>{}</summary>",
        "<summary>**Analysis**\na </analysis> b\n</analysis>\n{}</summary>",
        "<summary>**Analysis**\na\n</analysis>\n<summary>{}</summary>",
        "<think>1. plan</think>\n{}",
        "the template opened this\n</think>\n{}",
        "```xml\n<summary>\n{}\n</summary>\n```",
        "<think>a</think>\n```markdown\n{}\n```",
        "<summary>\n```\n{}\n```\n</summary>",
    ],
)
def test_only_the_body_is_kept(reply):
    assert clean_summary(reply.format(BODY)) == BODY


@pytest.mark.parametrize("frame", ["{}", "<summary>{}", "<summary>\n{}\n</summary>"])
@pytest.mark.parametrize(
    "body",
    [
        "1. It quoted <summary> here.\n2. Kept.",
        "1. It quoted </summary> and then <summary>.\n2. Kept.",
        "1. It quoted <analysis>.\n2. Kept.\n3. And </analysis>\n4. Kept.",
        "## 1. It quoted </analysis>\n## 2. Kept 🙂 中文 \ud83d",
        "1. Code:\n```py\nx = 1\n```",
    ],
)
def test_quoted_tags_lose_nothing(frame, body):
    assert clean_summary(frame.format(body)) == escape_control_tags(body)


def test_blank_lines_collapse():
    assert clean_summary("a\n\n\n\nb\n") == "a\n\nb"


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("", Flaw.EMPTY),
        (f"<analysis>{GOOD}", Flaw.EMPTY),
        (f"<think>{GOOD}</think><summary></summary>", Flaw.EMPTY),
        (GOOD[:499], Flaw.SHORT),
        (GOOD + "\nThe user asks for help with the structure of the code." * 30, Flaw.REPETITIVE),
        ("用户询问了代码的结构。" * 60, Flaw.REPETITIVE),
        ("a" * 900, Flaw.REPETITIVE),
        ("I'm sorry, but I can't summarise this conversation.", Flaw.REFUSAL),
        ("抱歉，我无法总结这段对话。", Flaw.REFUSAL),
        ('<tool_call>{"name": "read"}</tool_call>', Flaw.TOOL_MARKUP),
        (f"Let me save it.\n<function=write>\n{GOOD}</function>", Flaw.TOOL_MARKUP),
        ('```json\n{"name": "read", "arguments": {}}\n```', Flaw.TOOL_MARKUP),
    ],
    ids=lambda value: value[:20],
)
def test_bad_summaries_are_rejected(reply, found):
    assert judge(reply) is found


def test_a_summary_must_be_whole_and_smaller():
    assert judge(GOOD, cut_off=True) is Flaw.CUT_OFF
    assert judge(GOOD, replaces=100) is Flaw.NOT_SMALLER


@pytest.mark.parametrize("form", ["{}. {}", "## {}. {}", "**{}. {}:**", "{}. **{}**: None"])
def test_headings_alone_are_rejected_at_any_target(form):
    reply = "\n\n".join(form.format(number, title) for number, title in enumerate(TITLES, 1))
    assert judge(reply, target=150) is Flaw.SHORT


def test_the_floor_falls_with_the_target():
    assert (judge("<summary>" + GOOD[:250], target=150), judge("<summary>" + GOOD[:250])) == (None, Flaw.SHORT)


@pytest.mark.parametrize(
    "reply",
    [
        GOOD,
        CHINESE,
        "<summary>\n" + re.sub(r"(?m)^\d\. ([\w ]+):", r"**\1:**", GOOD) + "\n</summary>",
        GOOD + "\nThe model once said \"I'm sorry, but I can't help with that\".",
        GOOD + '\nIt printed this as text:\n<tool_call>{"name": "read"}</tool_call>',
        "I cannot see the images, but here is the rest.\n" + GOOD,
        GOOD + "".join(f"\n- packages/importer/src/dialects/case_{number}.py" for number in range(60)),
    ],
    ids=range(7),
)
def test_good_summaries_pass(reply):
    assert judge(reply) is None


def test_a_small_vocabulary_is_not_a_loop():
    assert judge(GOOD + " ".join(random.Random(0).choices(GOOD.split(), k=1500))) is None


STORY = prose(300, "story").replace("\n", " ")


@pytest.mark.parametrize(
    "post",
    [
        STORY,
        f"<summary>{STORY}</summary>",
        f"# Chapter 9\n{STORY}",
        f"{STORY}\n1. Open the door.\n2. Run.\n3. Hide.\n4. Call for help.",
        "\n".join(f"**Keeper:** {prose(60, number)}" for number in range(5)),
    ],
    ids=["prose", "in tags", "a chapter", "with choices", "a script"],
)
def test_the_next_post_of_a_story_is_no_summary(post):
    assert judge(post) is Flaw.UNSTRUCTURED


@pytest.mark.parametrize("unit", [" ", "<", "a", "\n", "<think>", "<summary ", "<think></think>", "```\n", "\ud83d"])
def test_huge_odd_replies_are_rejected(unit):
    assert judge(unit * (200_000 // len(unit))) in (Flaw.EMPTY, Flaw.REPETITIVE)
