"""Prepares text for the full-text index, and turns a query into search terms.

SQLite's FTS5 splits words and stems them, but it does not split camelCase names, and it cannot split scripts that are
written without spaces. Those scripts are indexed as overlapping pairs of characters, which needs no dictionary.
"""

from __future__ import annotations

import functools
import re

# The Chinese, Japanese and Korean characters, for use inside a character class.
CJK_RANGES = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3"
# A longer word is data, and no one will ask for it by name.
MAX_WORD_CHARACTERS = 80

# Words that say nothing about a query's subject, in English and then in French, German and Spanish.
_STOP_WORD_LIST = """
a about above actually after again ago ah all already also alright am an and another any anyone anything anyway are
aren around as at back be because been before being below between both btw but by can cannot could couldn curious did
didn do does doesn doing don done down during each earlier either else even ever every exactly few for forget forgot
from get gets getting give go goes going good got great had happen happened happens has hasn have haven having he
hello her here hey hi him his hmm how however i idea if in into is isn it its just know let lets like ll long look
looks lot many may maybe me mention mentioned might more most much must my need needs nice no nope nor not nothing now
of off oh ok okay on once one only or other our out over perhaps please pls question quick quite rather re really
recall remember remind right said same saw say says see seem seems seen shall she should shouldn since so some someone
something somewhere sorry still such supposed sure take tell than thank thanks that the their them then there these
they thing things think this those though through to told too under until up upon us use used uses using ve very wait
want was wasn way we well were what whatever when where whether which while who whom whose why will with without won
wonder wondering would yeah yep yes yet you your
au aux avec ce cette dans de des du elle en est et il je la le les mais ne nous ou par pas pour que quel quelle qui
sur tu un une vous das dem den der ein eine ich ist mit nicht und von wie zu como con del el es las los para por una
"""
_STOP_WORDS = frozenset(_STOP_WORD_LIST.split())
_CHINESE_STOP_WORD = re.compile(
    "为什么|什么|怎么样|怎么|怎样|如何|哪个|哪里|哪些|多少|多久|是不是|有没有|请问|一下|一个|之前|刚才|现在|可以|我们|你们"
    "|这个|那个|记得|告诉|知道|谢谢|顺便|麻烦|继续|好的|然后|还是|提到|来着|时候|[的了吗呢吧啊呀是我你他她它这那哪谁和把被就也都]"
)
_QUERY_TOKEN = re.compile(rf"(?P<cjk>[{CJK_RANGES}]+)|[^\W_{CJK_RANGES}]+(?:_{{1,2}}[^\W_{CJK_RANGES}]+)*+")
_IDENTIFIER_BOUNDARY = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL_CASE_NAME = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{1,40}?[a-z0-9][A-Z][A-Za-z0-9]{0,40}")
# Starting with the capital, and looking back from it, lets the search skip all other characters quickly.
_CASE_CHANGE = re.compile(r"[A-Z](?<=[a-z0-9].)")
_CJK_RUN = re.compile(f"[{CJK_RANGES}]+")
# SQLite cannot take a NUL or half of a surrogate pair.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def prepare_for_index(text: str) -> str:
    """Return a text followed by the pieces of its camelCase names, with CJK characters as overlapping pairs."""
    if _CASE_CHANGE.search(text):  # This quick test spares most texts the slower pattern.
        text = " ".join([text, *map(_split_identifier, _CAMEL_CASE_NAME.findall(text))])
    if text.isascii():
        return text
    text = _UNSTORABLE_CHARACTER.sub(" ", text)
    return _CJK_RUN.sub(lambda run: f" {' '.join(_character_pairs(run[0]))} ", text)


def extract_query_terms(text: str) -> list[str]:
    """Return the distinct terms to search for. A name of several pieces comes as a phrase and piece by piece."""
    terms: list[str] = []
    for token in _QUERY_TOKEN.finditer(text):
        if token["cjk"]:
            terms += [pair for run in _CHINESE_STOP_WORD.split(token["cjk"]) if run for pair in _character_pairs(run)]
        elif len(token[0]) <= MAX_WORD_CHARACTERS:
            pieces = _lower(_split_identifier(token[0])).split()
            if len(pieces) > 1:
                terms.append(" ".join(pieces))
            terms += [piece for piece in pieces if len(piece) > 1 and piece not in _STOP_WORDS]
    return list(dict.fromkeys(terms))


@functools.lru_cache(maxsize=8192)
def _split_identifier(name: str) -> str:
    return _IDENTIFIER_BOUNDARY.sub(" ", name)


def _character_pairs(run: str) -> list[str]:
    if len(run) == 1:
        return [run]
    return [run[offset : offset + 2] for offset in range(len(run) - 1)]


def _lower(text: str) -> str:
    """Return a text in lower case. `str.lower` alone turns İ into two characters, of which the second is no letter."""
    return text.replace("İ", "i").lower()
