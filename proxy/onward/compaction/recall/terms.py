"""Prepares text for the full-text index, and turns a query into search terms.

SQLite's FTS5 splits words and stems them, but it does not split camelCase names, and it cannot split scripts that are
written without spaces. Those scripts are indexed as *n-grams*, overlapping runs of a few characters, which needs no
dictionary. So are the scripts of India, whose words take endings that no stemmer here knows.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable

# The Chinese, Japanese and Korean characters, for use inside a character class. Each is about a syllable.
CJK_RANGES = "\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\uff66-\uff9f"
CJK_GRAM_CHARACTERS = 2
# In an abugida a syllable takes several characters, so a pair would be too common, and a word has several n-grams.
ABUGIDA_GRAM_CHARACTERS = 3
ABUGIDA_GRAMS_PER_WORD = 4
# A longer word is data, and no one will ask for it by name.
MAX_WORD_CHARACTERS = 80

# The blocks from Devanagari to Thai, Lao, Tibetan and Myanmar; Khmer; the Tai scripts; Balinese; Javanese and Tai Viet.
_ABUGIDA_BLOCKS = ((0x0900, 0x109F), (0x1780, 0x17FF), (0x1950, 0x1B7F), (0xA980, 0xAADF))
_ABUGIDA_CHARACTERS = [chr(code) for first, last in _ABUGIDA_BLOCKS for code in range(first, last + 1)]
# Vowel signs and tone marks, and Tibetan's dot between syllables. Unless it is told of them, FTS5 splits at each.
ABUGIDA_MARKS = "\u0f0b" + "".join(sign for sign in _ABUGIDA_CHARACTERS if unicodedata.category(sign).startswith("M"))
_ABUGIDA_LETTERS = ABUGIDA_MARKS + "".join(filter(str.isalpha, _ABUGIDA_CHARACTERS))

# The words that ask a question, with "tell" and "remember", in languages which often do without a question mark:
# Japanese, Thai, Lao, Khmer and Burmese.
QUESTION_WORDS = (
    "[すた]か|だっけ|どこ|どれ|どの|いつ|だれ|なぜ|いくら|何|誰|教えて|おしえて|覚えて|おぼえて"
    "|อะไร|ที่ไหน|ไหน|ไหม|มั้ย|ใคร|ทำไม|(?:เมื่อ|เท่า|อย่าง)(?:ไหร่|ไร)|ยังไง|หรือเปล่า|กี่|บอก|จำได้"
    "|ຫຍັງ|ຢູ່ໃສ|ໃສ(?!່)|ໃຜ|ໃດ|ຈັກ|ບໍ(?![່ລ])|ບອກ|ຈື່"
    "|តើ|អ្វី|ឯណា|នរណា|ណា(?!ស)|ប៉ុន្មាន|ឬទេ|ប្រាប់|ចាំ"
    "|ဘယ်|ဘာ|သလဲ|လဲ|လား|ပြောပြ|မှတ်မိ"
)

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
# Where words have no spaces, a query is split at these: Chinese stop words, question words and particles.
_UNSPACED_STOP_WORD = re.compile(
    "为什么|什么|怎么样|怎么|怎样|如何|哪个|哪里|哪些|多少|多久|是不是|有没有|请问|一下|一个|之前|刚才|现在|可以|我们|你们"
    "|这个|那个|记得|告诉|知道|谢谢|顺便|麻烦|继续|好的|然后|还是|提到|来着|时候|[的了吗呢吧啊呀是我你他她它这那哪谁和把被就也都]"
    f"|で?[しま]?(?:{QUESTION_WORDS})|です|ます|でした|ました|ください|ครับ|ค่ะ|หน่อย|[のはがをにでとも私]"
)
_GRAM_RUN = re.compile(f"[{CJK_RANGES}]+|[{_ABUGIDA_LETTERS}]+")
_ABUGIDA_LETTER = re.compile(f"[{_ABUGIDA_LETTERS}]")
_WORD_CHARACTER = rf"[^\W_{CJK_RANGES}{_ABUGIDA_LETTERS}]"
_QUERY_TOKEN = re.compile(rf"(?P<run>{_GRAM_RUN.pattern})|{_WORD_CHARACTER}+(?:_{{1,2}}{_WORD_CHARACTER}+)*+")
_IDENTIFIER_BOUNDARY = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL_CASE_NAME = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]{1,40}?[a-z0-9][A-Z][A-Za-z0-9]{0,40}")
# Starting with the capital, and looking back from it, lets the search skip all other characters quickly.
_CASE_CHANGE = re.compile(r"[A-Z](?<=[a-z0-9].)")
_INVISIBLE_BREAK = re.compile("[\u200b-\u200d]")
# SQLite cannot take a NUL or half of a surrogate pair.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def prepare_for_index(text: str) -> str:
    """Return a text followed by the pieces of its camelCase names, with n-grams in place of unspaced text."""
    if _CASE_CHANGE.search(text):  # This quick test spares most texts the slower pattern.
        text = " ".join([text, *map(_split_identifier, _CAMEL_CASE_NAME.findall(text))])
    if text.isascii():
        return text
    text = _UNSTORABLE_CHARACTER.sub(" ", _remove_invisible_breaks(text))
    return _GRAM_RUN.sub(lambda run: f" {' '.join(_grams_at_each_offset(run[0]))} ", text)


def extract_query_terms(text: str) -> list[str]:
    """Return the distinct terms to search for. A name of several pieces comes as a phrase and piece by piece."""
    terms: list[str] = []
    for token in _QUERY_TOKEN.finditer(_remove_invisible_breaks(text)):
        if token["run"]:
            terms += [gram for run in _UNSPACED_STOP_WORD.split(token["run"]) if run for gram in _whole_grams(run)]
        elif len(token[0]) <= MAX_WORD_CHARACTERS:
            pieces = _lower(_split_identifier(token[0])).split()
            if len(pieces) > 1:
                terms.append(" ".join(pieces))
            terms += [piece for piece in pieces if len(piece) > 1 and piece not in _STOP_WORDS]
    return list(dict.fromkeys(terms))


def format_term(term: str) -> str:
    """Return a term in FTS5's query syntax. A word that is shorter than an n-gram matches those that begin with it."""
    if _GRAM_RUN.match(term) and len(term) < _gram_length(term):
        return f'"{term}"*'
    return f'"{term}"'


def count_words(terms: Iterable[str]) -> float:
    """Return about how many words some terms stand for."""
    return sum(1 / ABUGIDA_GRAMS_PER_WORD if _ABUGIDA_LETTER.match(term) else 1 for term in terms)


@functools.lru_cache(maxsize=8192)
def _split_identifier(name: str) -> str:
    return _IDENTIFIER_BOUNDARY.sub(" ", name)


def _remove_invisible_breaks(text: str) -> str:
    """Remove zero-width spaces and joiners, which only some writers of Khmer or Burmese put between words."""
    return _INVISIBLE_BREAK.sub("", text)


def _gram_length(run: str) -> int:
    return ABUGIDA_GRAM_CHARACTERS if _ABUGIDA_LETTER.match(run) else CJK_GRAM_CHARACTERS


def _grams_at_each_offset(run: str) -> list[str]:
    """Return a run's n-grams, and the shorter ones at its end, by which a short word is found there."""
    length = _gram_length(run)
    return [run[offset : offset + length] for offset in range(len(run))]


def _whole_grams(run: str) -> list[str]:
    return _grams_at_each_offset(run)[: max(len(run) - _gram_length(run) + 1, 1)]


def _lower(text: str) -> str:
    """Return a text in lower case. `str.lower` alone turns İ into two characters, of which the second is no letter."""
    return text.replace("İ", "i").lower()
