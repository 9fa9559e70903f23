"""Classifies a handoff of Onward's that has come back as the opening of a history.

That happens when a provider stores a view and the history is later fetched from it. The handoff is then all that is
known of the messages before it, so the user's words in it have to be told from the rest if they are to outlive another
compaction. A handoff escapes any quoted text that could pass for its own tags or entries, so this reading is exact.
"""

from __future__ import annotations

import re

from onward.analysis.provenance.model import Authorship, PartProvenance

HANDOFF_OPENING = "This conversation is continuing. Its earlier part no longer fits, and this note stands in for it."

_SECTION = re.compile(r"^<(onward_\w+)>\n(.*?)\n</\1>$", re.DOTALL | re.MULTILINE)
_LOG_SECTIONS = ("onward_record", "onward_since_the_request")
_STANDING_SECTION = "onward_standing"
_SUMMARY_SECTION = "onward_summary"
_REQUEST_SECTION = "onward_current_request"
_ENTRY_START = re.compile(
    r"^(?=(?:@\d+ )?(?:User|You|Unclear|Dated)(?: \([^\n]{0,40}\))?: |  (?:…|Call|@\d))", re.MULTILINE
)
_USER_PREFIX = re.compile(r"(?:@\d+ )?User(?: \([^\n]{0,40}\))?: ")
_DATE_PREFIX = "Dated: "
_LOG_NOTES = re.compile(r"\n\((?:Each … line|Where a call|Onward has put|Of the user's messages)[^\n]*\)\Z")


def classify_returned_handoff(text: str) -> PartProvenance:
    """Split a handoff into the user's words, the standing notices, and a summary of everything else."""
    user_texts = []
    notices = []
    summaries = []
    other_entries = []
    for tag, body in _SECTION.findall(text):
        content = body.partition("\n")[2]  # Every section but the request opens with a line of explanation.
        if tag == _REQUEST_SECTION:
            user_texts.append(body)
        elif tag == _STANDING_SECTION:
            notices.append((_STANDING_SECTION, content))
        elif tag == _SUMMARY_SECTION:
            summaries.append(content)
        elif tag in _LOG_SECTIONS:
            date_line = ""  # This goes before the next of the user's messages, as well as among the other entries.
            for entry in _ENTRY_START.split(_LOG_NOTES.sub("", content)):
                if entry.startswith(_DATE_PREFIX):
                    date_line = entry
                if prefix := _USER_PREFIX.match(entry):
                    user_texts.append(date_line + entry[prefix.end() :].rstrip("\n"))
                    date_line = ""
                else:
                    other_entries.append(entry)
    return PartProvenance(
        authorship=Authorship.REQUEST if user_texts else Authorship.NONE,
        quote="\n".join(user_texts),
        notices=tuple(notices),
        summary="\n\n".join([*summaries, "".join(other_entries)]).strip(),
    )
