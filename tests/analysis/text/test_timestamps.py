import pytest

from onward.analysis.text.timestamps import find_timestamp, mask_times


@pytest.mark.parametrize(
    ("timestamp", "separator"),
    [
        ("[2024-05-03 14:02]", " "),
        ("[Telegram +5m Fri 2024-05-03 14:02 UTC]", " "),
        ("(1:56 pm on 8 May, 2023)", " "),
        ("(8. Mai 2023)", " "),
        ("[8 de mayo de 2023]", " "),
        ("[8 พฤษภาคม 2566]", " "),
        ("[Mon May 8]", " "),
        ("【2024年5月3日 14:02】", ""),
        ("[5/3/24, 2:02:11 PM]", " "),
        ("2024-05-03T14:02:11.120+02:00", " "),
        ("2023/05/20 (Sat) 02:21", "\n"),
        ("Friday, May 3rd, 2024 at 2:02 PM", " - "),
        ("Fri May  3 14:02:11 UTC 2024", " "),
        ("03.05.2024", ": "),
        ("--- 3 May 2024 ---", "\n"),
        ("Date: 3 May 2024", "\n\n"),
        ("Current time: Friday 2024-05-03 14:02", ". "),
        ("<time>2024-05-03 14:02</time>", ""),
        ('<message from="guest" sent="2024-05-03">', ""),
        ("guest (3 May 2024)", ": "),
    ],
)
@pytest.mark.parametrize("is_notice", [False, True])
def test_a_prefix_is_quoted_as_it_was_written(timestamp, separator, is_notice):
    text = f"{timestamp}{separator}I moved house yesterday, and " + "it rained and " * 10
    assert find_timestamp(text, is_notice) == timestamp


@pytest.mark.parametrize(
    "notice",
    [
        "Today is Monday, 8 May 2023.",
        "The following conversation took place at 1:56 pm on 8 May, 2023.",
        "Session 12 (May 8, 2023)",
        "It is now 14:02 on 08/05/2023.",
        "The current date and time is 2023-05-08 14:02.",
        "当前时间：2023年5月8日 14:02",
        "Heute ist der 8. Mai 2023.",
    ],
)
def test_a_system_message_may_give_the_date_in_a_sentence(notice):
    assert find_timestamp(f"Be brief.\n{notice}", is_notice=True) == notice


def test_a_labelled_timestamp_is_found_at_the_end_of_a_long_message():
    text = "I moved house. " * 100 + "\n\nCurrent date: 2024-05-03"
    assert find_timestamp(text, is_notice=False) == "Current date: 2024-05-03"


@pytest.mark.parametrize("is_notice", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "On 5 May 2023 I went to the coast.",
        "5 May 2023 was my birthday.",
        "The festival is at 15:00 on 12 May 2024.",
        "Deadline: 2024-05-12",
        "The due date: 2024-05-12",
        "My flight (3 May 2024) is booked.",
        "[14:02] No date here.",
        "[Notes of 2024-05-03](https://example.com/notes)",
        "2024-05-03 14:02:11 ERROR the pool is empty",
        "2024-05-03 14:02:11 started\n2024-05-03 14:02:12 stopped",
        "Look at this:\n[2024-05-03 14:02] an old post",
        "(born 3 May 1990) is what the form says",
        "My son (born 3 May 2015): does he need a passport?",
        "What is the local time in Tokyo on 3 March 2025?",
        "The timestamp 2020-01-01 fails to parse.",
        'Why is this refused? {"id": 3, "created_at": "2021-03-04T10:00:00Z"}',
        "Summary of the chat so far: Ann was born on 3 May 1990.",
        "The conversation is about the battle of 18 June 1940.",
        "It is Ann's birthday on 3 May.",
        "1.2.3: is that the version?",
        "",
    ],
)
def test_a_date_that_is_only_mentioned_or_pasted_is_no_timestamp(text, is_notice):
    assert find_timestamp(text, is_notice) == ""


@pytest.mark.parametrize(
    "text",
    [
        "12 March 1990",
        "March 3rd.",
        "3 May 2024 at 7pm",
        "May 5 - is that free?",
        "12 June 2025\nand two nights, please",
        "Set the session date to 4 July 2026",
        "Answer this.\n\nFrom: a guest\nDate: Mon, 3 Mar 2019 10:00\nSubject: keys",
    ],
)
def test_a_date_that_the_user_gives_or_forwards_is_no_timestamp(text):
    assert find_timestamp(text, is_notice=False) == ""


def test_masking_leaves_other_numbers():
    assert mask_times("Tick 7 at 9:05 pm, Friday, May 3rd, 2024 (1714744931), due 23:00") == "Tick 7 at # (#), due #"
