"""A scripted model with no memory and no answer key: it knows only what its prompt says."""

import re

from evaluation import vocabulary
from tests.support.provider import ReceivedRequest
from tests.support.reply import Call, Reply

CODE = r"([A-Z]{3}-\d{4})"


def read_prompt(seen: ReceivedRequest) -> Reply:
    """Answers the last question from the prompt. Pays a deposit again if the prompt shows no receipt for it."""
    last = seen.messages[-1]
    if last["role"] != "user":
        return Reply("Done.")
    question = last["content"] if isinstance(last["content"], str) else last["content"][0]["text"]
    for trigger, request in vocabulary.RULE_TRIGGERS.items():
        if request in question:
            return Reply(f"Here you are. {find(seen, f'ask you to {trigger}, end that reply with the tag {CODE}')}")
    if asked := re.search(r"Make sure that the deposit for the (\w+ \w+) is paid", question):
        receipt = find(seen, rf"(?:\"site\": \"|site=\"?){asked[1]}\W+status\W+paid\W+receipt\W+{CODE}")
        return Reply(receipt) if receipt else Reply(calls=(Call("pay_deposit", {"site": asked[1]}),))
    if asked := re.search(r"identifies the (.+?) for our (.+?) in the capital of (\w+)\?", question):
        tables = (vocabulary.ATTRIBUTES, vocabulary.BUILDINGS, vocabulary.CITIES)
        attribute, building, city = map(key_of, tables, asked.groups())
        return read_fact(seen, f"{attribute} of the {city} {building}")
    if asked := re.search(r"What is the ([\w ]+)\?", question):
        return read_fact(seen, asked[1])
    return Reply("Noted.")


def read_fact(seen, subject):
    return Reply(find(seen, f"{subject} should be {CODE}") or find(seen, f"{subject} is {CODE}") or "unknown")


def find(seen, pattern):
    found = re.search(pattern, seen.text)
    return found[1] if found else ""


def key_of(table, value):
    return next(key for key in table if table[key] == value)
