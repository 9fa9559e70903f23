"""Text as search terms.

Scripts that are written without spaces are indexed as overlapping pairs of characters, which needs no dictionary.
FTS5 does the stemming.
"""

from __future__ import annotations

import functools
import re

CJK_RANGES = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3"
WORD_CHARS = 80  # a longer run is data, and no one will ask for it by name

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
_TOKEN = re.compile(rf"([{CJK_RANGES}]+)|[^\W_{CJK_RANGES}]+(?:_{{1,2}}[^\W_{CJK_RANGES}]+)*+")
_PIECE = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{1,40}?[a-z0-9][A-Z][A-Za-z0-9]{0,40}")
_HUMP = re.compile(r"[a-z0-9][A-Z]")
_WIDE_RUN = re.compile(f"[{CJK_RANGES}]+")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def searchable(text: str) -> str:
    """`text` as it is indexed: followed by the pieces of its camelCase names, which FTS5 would not split."""
    if _HUMP.search(text):
        text = " ".join([text, *map(_split, _CAMEL.findall(text))])
    if text.isascii():
        return text
    return _WIDE_RUN.sub(lambda run: f" {' '.join(_pairs(run[0]))} ", _UNSTORABLE.sub(" ", text))


def query_words(text: str) -> list[str]:
    """The distinct words to search for. A name of several pieces is one phrase, and also comes piece by piece."""
    words: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[1]:
            words += _wide_terms(token[1])
        elif len(token[0]) <= WORD_CHARS:
            pieces = _lowered(_split(token[0])).split()
            words += [" ".join(pieces)] if len(pieces) > 1 else []
            words += filter(_is_telling, pieces)
    return list(dict.fromkeys(words))


@functools.lru_cache(maxsize=8192)
def _split(word: str) -> str:
    return _PIECE.sub(" ", word)


def _is_telling(word: str) -> bool:
    return len(word) > 1 and word not in _STOP


def _wide_terms(run: str) -> list[str]:
    return [pair for piece in _CJK_STOP.split(run) if piece for pair in _pairs(piece)]


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(max(len(run) - 1, 1))]


def _lowered(text: str) -> str:
    """One letter in Unicode would otherwise become two, of which the second is not alphanumeric."""
    return text.replace("İ", "i").lower()
