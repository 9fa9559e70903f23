"""Asks questions at the end of long chats in a small window, and scores how often all their evidence is in view.

    python -m tests.benchmarks.chats [FIRST_SEED]

The chats are generated: two people talk in dated sessions, and mention events among small talk on the same subjects.
The questions were written with the generator, by a model, and use other words than the events where that is natural.
"""

import datetime
import random
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import onward

WINDOW = 8192
CHATS = 6
SESSIONS = 24

# Each block has a subject, an event, a question about it, a follow-up that the other person asks, its answer, and a
# question that only this answer settles. {x} is a name, {n} a number and {p} a place.
EVENTS = [block.splitlines() for block in Path(__file__).with_name("chat_events.txt").read_text().split("\n\n")]
REACTIONS = "Wow!|That's great!|Thanks!|Oh, nice.|Haha, true.|Glad to hear it.|Absolutely.|I know, right?|Aw, yes."
REMARKS = (
    "I think {s} is such a {a} way to {v}.|It is {a} how {s} can help you {v}.|Talking about {s} always feels {a}."
    "|People say that {s} is {a}, and I agree.|We all need something {a} to {v}.|You are doing a {a} job, keep it up."
    "|It means a lot that you help me {v}.|Life is {a} when you find time to {v}.|Have you had time for {s} lately?"
    "|What makes {s} so {a} for you?|I keep hearing about the {w} and the {w}, which sounds {a}."
    "|A {w} is always {a}, if you ask me."
)
ADJECTIVES = "lovely|rewarding|calming|special|wonderful|tough|inspiring|fun|meaningful|tiring|brilliant|healthy"
AIMS = "unwind|stay grounded|feel alive|connect with others|clear your head|grow|slow down|keep going|enjoy life"
FAREWELLS = "Take care!|Bye for now.|Talk soon!|See you.|You too!|Good night.|Thanks, speak soon.|Will do!|Cheers!"
RELATIVE_DATES = "yesterday|last week|two days ago|last Friday|this morning"
# Small talk reuses the events' longer words, so that no search finds an event by one word alone.
EVENT_WORDS = sorted({word for event in EVENTS for word in re.findall(r"\b[a-z]{5,}", f"{event[1]} {event[3]}")})


class Question(NamedTuple):
    kind: str
    text: str
    evidence: list[str]
    dates: list[str]


def generate(seed):
    """Return the messages of one chat, and the questions about it."""
    dice = random.Random(seed)

    def pick(choices):
        return dice.choice(choices.split("|"))

    def name():
        return "".join(dice.choice("bdfklmnprstv") + dice.choice("aeiou") for _ in range(3)).capitalize()

    def small_talk(subject, sentences):
        remarks = [pick(REACTIONS)]
        for _ in range(sentences):
            remark = re.sub("{w}", lambda _: dice.choice(EVENT_WORDS), pick(REMARKS))
            remarks.append(remark.format(s=subject, a=pick(ADJECTIVES), v=pick(AIMS)))
        return " ".join(remarks)

    def say(text):
        role = "assistant" if last_speaker() == "user" else "user"
        messages.append({"role": role, "content": text})

    def last_speaker():
        return next((message["role"] for message in reversed(messages) if message["role"] != "system"), "assistant")

    def fill(template):
        return template.format(x=name(), p=name(), n=dice.randint(11, 59))

    messages = [{"role": "system", "content": "You are the user's friend."}]
    say("Hello!")
    say("Hello, good to meet you.")
    questions = []
    told = []
    events = dice.sample(EVENTS, len(EVENTS))
    moment = datetime.datetime(2023, 1, 9, 9, 30)
    for session in range(SESSIONS):
        moment += datetime.timedelta(days=dice.randint(3, 14), minutes=dice.randint(1, 600))
        date = f"{moment.day} {moment:%B %Y}"
        messages.append({"role": "system", "content": f"Current time: {moment:%H:%M} on {date}"})
        for _ in range(dice.randint(6, 11)):
            say(small_talk(dice.choice(EVENTS)[0], dice.randint(0, 4)))
        if session < len(events):
            subject, event, direct, follow_up, answer, indirect = events[session]
            event = f"{fill(event)} {pick(RELATIVE_DATES)}."
            answer = fill(answer)
            say(f"{small_talk(subject, 1)} {event} {small_talk(subject, 1)}")
            who = "I" if last_speaker() == "user" else "you"
            say(f"{small_talk(subject, 1)} {follow_up}")
            say(f"{answer} {small_talk(subject, 1)}")
            questions.append(Question("event", direct.format(who=who), [event], [date]))
            questions.append(Question("answer", indirect.format(who=who), [answer], []))
            told.append(questions[-2])
        for _ in range(dice.randint(6, 11)):
            say(small_talk(dice.choice(EVENTS)[0], dice.randint(0, 4)))
        for _ in range(3 if last_speaker() == "user" else 2):
            say(pick(FAREWELLS))
    for first, second in zip(told[::2], told[1::2], strict=True):
        questions.append(Question("two", f"{first.text} {second.text}", first.evidence + second.evidence, []))
    dice.shuffle(questions)
    return messages, questions


def play(seed, window=WINDOW):
    """Play one chat call by call, then ask its questions one after another, and return the counts."""
    counts = Counter()

    def summarise(prompt):
        counts["summaries"] += 1
        dice = random.Random(counts["summaries"])
        sections = [f"{n}. Notes: {' '.join(dice.sample(EVENT_WORDS, 18))}." for n in range(1, 7)]
        return "<summary>\n" + "\n".join(sections) + "\n</summary>"

    def view_of(messages):
        view = compactor.view({"model": "m", "messages": messages, "max_tokens": 512})
        return "\n".join(str(message["content"]) for message in view["messages"])

    compactor = onward.Compactor(context_window=window, summarise=summarise)
    messages, questions = generate(seed)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            view = view_of(messages[:index])
    events = [question.evidence[0] for question in questions if question.kind == "event"]
    counts.update({"unasked": len(events), "unasked in view": sum(event in view for event in events)})

    for question in questions:
        messages.append({"role": "user", "content": question.text})
        view = view_of(messages)
        is_in_view = all(text in view for text in question.evidence)
        for kind in ("all", question.kind):
            counts.update({kind: 1, f"{kind} in view": is_in_view})
        if question.dates and is_in_view:
            dates_above = re.findall(r"\d+ [A-Z][a-z]+ 20\d\d", view.partition(question.evidence[0])[0])
            counts.update({"dated": 1, "dated in view": dates_above[-1:] == question.dates})
        messages.append({"role": "assistant", "content": "Let me think. I believe we did talk about that."})
    return counts


def main(first_seed=100):
    """Print the scores of CHATS chats. Settings were chosen on the seeds from 0, and are reported on those from 100."""
    totals = Counter()
    for seed in range(first_seed, first_seed + CHATS):
        totals.update(play(seed))
    for score in ("all", "event", "answer", "two", "dated", "unasked"):
        print(f"{score}: {totals[f'{score} in view'] / totals[score]:.3f} of {totals[score]}")
    print(f"summaries: {totals['summaries']}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
