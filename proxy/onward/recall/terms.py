"""Text as search terms.

A stem is always a prefix of its word, so that plain substring search finds every form of it. Scripts that are
written without spaces are indexed as overlapping pairs of characters, which needs no dictionary.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

CJK = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3"
WORD_CHARS = 80  # a longer run is data, and no one will ask for it by name
STEM_CHARS = 3  # the least that stemming leaves

_STOP_WORDS = """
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
_STOP = frozenset(_STOP_WORDS.split())
_CJK_STOP = re.compile(
    "为什么|什么|怎么样|怎么|怎样|如何|哪个|哪里|哪些|多少|多久|是不是|有没有|请问|一下|一个|之前|刚才|现在|可以|我们|你们"
    "|这个|那个|记得|告诉|知道|谢谢|顺便|麻烦|继续|好的|然后|还是|提到|来着|时候|[的了吗呢吧啊呀是我你他她它这那哪谁和把被就也都]"
)
_TOKEN = re.compile(rf"([{CJK}]+)|[^\W_{CJK}]+(?:_{{1,2}}[^\W_{CJK}]+)*+")
_PIECE = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SUFFIXES = ("able", "ations", "ation", "ating", "ated", "ates", "ate", "ments", "ment", "ings", "ing", "ions", "ion")
_ENDINGS = ("ies", "ied", "ed", "es", "ly", "s", "e", "y")


def terms(text: str) -> list[str]:
    """Lower-cased, stemmed and purely alphanumeric, in order, with repeats. An identifier comes whole and split."""
    return [term for term, _ in spelled(text)]


def spelled(text: str) -> Iterator[tuple[str, str]]:
    """Each term, and the string that finds it in `lowered` text."""
    for token in _TOKEN.finditer(text):
        if token[1]:
            for run in _CJK_STOP.split(token[1]):
                pairs = [run[at : at + 2] for at in range(max(len(run) - 1, 1))] if run else []
                yield from zip(pairs, pairs, strict=True)
        elif len(token[0]) <= WORD_CHARS:
            yield from _word(token[0])


def lowered(text: str) -> str:
    """Lower case with every offset kept: one letter in Unicode would otherwise become two."""
    return text.replace("İ", "i").lower()


@functools.lru_cache(maxsize=8192)
def _word(word: str) -> tuple[tuple[str, str], ...]:
    pieces = [lowered(piece) for piece in _PIECE.split(word)]
    stems = [_stem(piece) for piece in pieces if len(piece) > 1 and piece not in _STOP]
    whole = [(_stem("".join(pieces)), lowered(word))] if len(pieces) > 1 else []
    return (*whole, *zip(stems, stems, strict=True))


def _stem(word: str) -> str:
    if not word.isalpha() or word.endswith(("ss", "us", "ay", "ey", "oy")):
        return word
    for suffix in (*_SUFFIXES, *_ENDINGS):
        least = STEM_CHARS if suffix in ("s", "ed", "ing", "ings", "es", "e") else STEM_CHARS + 1
        if word.endswith(suffix) and len(word) - len(suffix) >= least:
            stem = word[: -len(suffix)]
            doubled = suffix in ("ed", "ing", "ings") and len(stem) > STEM_CHARS and stem[-1] == stem[-2] not in "lsfz"
            return stem[:-1] if doubled else stem
    return word
