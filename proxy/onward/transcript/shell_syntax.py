"""A shell script as a flat list of its simple commands, parsed by tree-sitter-bash. Nothing is expanded or run.

Here-documents are lifted out before parsing. They are most of a long script, and the parser's time is quadratic in
text that it cannot make sense of, so only a bounded remainder may reach it.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# Within these bounds the worst input parses in some 10 ms. A longer script is inline code or data.
MOST_CHARACTERS, MOST_OPERATORS = 8000, 200

_OPENER = re.compile(r"""(?<!<)<<(-?)[ \t]{0,4}(\\|['"]?)([A-Za-z_][\w-]{0,60})['"]?(?![^\s;&|<>)])""")
_LIFTED = "onward-document-"  # with a number, the file that stands in for a here-document
_FLAT = frozenset({"program", "list", "pipeline", "redirected_statement"})  # these only string commands together
_JOINS = frozenset({"&&", "||", "|", "|&"})
_EXPANDED = re.compile(r"[*?\[{\\]|^~[^/]")
_EXPANDED_IN_QUOTES = re.compile(r"[$`]|\\[\"\\\n]")


class Word(NamedTuple):
    text: str  # without its quotes
    is_literal: bool  # the program gets exactly that text


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[Word, ...]  # none for what runs no program itself: an assignment, a test, an `if`, a bare redirection
    text: str  # as it was written, with its redirections and its here-document
    outputs: tuple[Word, ...] = ()  # files that it is redirected to
    document: str | None = None  # what it is fed, if the shell passes that on unchanged
    replaces: bool = False  # its only redirection, besides a document, replaces a file with its standard output
    is_redirected: bool = False
    joined_by: str = ""  # the operator before it; empty at the start of a statement
    is_nested: bool = False  # in a condition, a loop, a group or a substitution, so it may not run, or may run often
    in_subshell: bool = False
    in_background: bool = False


class _Document(NamedTuple):
    text: str
    is_literal: bool


class _Visit(NamedTuple):
    node: Node
    redirects: tuple[Node, ...] = ()  # the grammar hangs them on a whole list, but they belong to its last command
    is_nested: bool = False
    in_subshell: bool = False


class _Unreadable(Exception):
    pass


def parse(script: str) -> list[Command] | None:
    """None if it is not plainly bash, or is too large."""
    try:
        plain, documents = _without_documents(script)
        if len(plain) > MOST_CHARACTERS or sum(map(plain.count, "<|(){")) > MOST_OPERATORS:
            return None
        root = Parser(_bash()).parse(plain.encode(errors="replace")).root_node
        commands = None if root.has_error else _commands(root, documents)
    except _Unreadable:
        return None
    return None if documents else commands  # one that is left over was inside a string


@functools.cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _without_documents(script: str) -> tuple[str, dict[str, _Document]]:
    kept, documents, at = [], dict[str, _Document](), 0
    while (opener := _OPENER.search(script, at)) and (body := script.find("\n", opener.end()) + 1):
        indent = r"\t*" if opener[1] else ""
        closer = re.compile(rf"^{indent}{opener[3]}$", re.M).search(script, body)
        if closer is None:  # a shift, as in `1<<n`
            break
        text = script[body : closer.start()]
        if len(documents) == MOST_OPERATORS or (not opener[2] and ("$(" in text or "`" in text)):
            raise _Unreadable
        name = f"{_LIFTED}{len(documents)}"
        is_literal = not opener[1] and bool(opener[2] or not re.search(r"[$\\]", text))
        documents[name] = _Document(text, is_literal)
        kept += [script[at : opener.start()], f"<{name}", script[opener.end() : body - 1]]
        at = closer.end()
    return "".join([*kept, script[at:]]), documents


def _commands(root: Node, documents: dict[str, _Document]) -> list[Command]:
    """In the order in which they are written. Takes each document that it places out of `documents`."""
    commands: list[Command] = []
    waiting, joined_by = [_Visit(root)], ""
    while waiting:
        visit = waiting.pop()
        node, kind = visit.node, visit.node.type
        if kind in ("function_definition", "heredoc_redirect"):
            raise _Unreadable
        if not node.is_named:
            joined_by = kind if kind in _JOINS else joined_by
            if kind == "&" and commands:
                commands[-1] = replace(commands[-1], in_background=True)
            continue
        children = [_Visit(child, (), visit.is_nested, visit.in_subshell) for child in node.children]
        body = [each for each in children if each.node.is_named and each.node.type not in ("file_redirect", "comment")]
        redirects = (*(child for child in node.children if child.type == "file_redirect"), *visit.redirects)
        if kind in _FLAT and body:
            children[children.index(body[-1])] = body[-1]._replace(redirects=redirects)
        else:
            is_statement = not visit.is_nested and kind not in ("file_redirect", "comment")
            if kind == "command" or redirects or is_statement:
                commands.append(replace(_command(visit, redirects, documents), joined_by=joined_by))
                joined_by = ""
            is_apart = visit.in_subshell or kind in ("subshell", "command_substitution", "process_substitution")
            children = [each._replace(is_nested=True, in_subshell=is_apart) for each in children]
        waiting += reversed(children)
    return commands


def _command(visit: _Visit, redirects: tuple[Node, ...], documents: dict[str, _Document]) -> Command:
    node, is_simple = visit.node, visit.node.type == "command"
    name = node.child_by_field_name("name") if is_simple else None
    words = [_word(each) for each in (*name.children, *node.children_by_field_name("argument"))] if name else []
    if is_simple and _spans_lines(node):
        raise _Unreadable
    texts, outputs, signs, fed = [_text(node) if is_simple else ""], list[Word](), list[str](), list[_Document]()
    for redirect in redirects:
        targets = [_word(each) for each in redirect.children_by_field_name("destination")]
        sign = "".join(_text(each) for each in redirect.children if not each.is_named or each.type == "file_descriptor")
        if _spans_lines(redirect):
            raise _Unreadable
        words += targets[1:]  # the grammar takes the arguments after a redirection for more of its targets
        texts.append(_text(redirect))
        if targets and targets[0].text in documents and sign == "<":
            fed.append(documents.pop(targets[0].text))
            continue
        signs.append(sign)
        if targets and ">" in sign and not _is_stream(sign, targets[0].text):
            outputs.append(targets[0])
    return Command(
        tuple(words),
        "\n".join([" ".join(texts), *(each.text for each in fed)]),
        tuple(outputs),
        fed[0].text if len(fed) == 1 and fed[0].is_literal else None,
        replaces=signs == [">"] and bool(outputs),
        is_redirected=bool(fed) or any(sign not in ("2>&", "2>") for sign in signs),
        is_nested=visit.is_nested,
        in_subshell=visit.in_subshell,
    )


def _is_stream(sign: str, target: str) -> bool:
    return target.startswith("/dev/") or target == "$null" or (sign.endswith("&") and target.isdigit())


def _spans_lines(node: Node) -> bool:
    """The grammar sometimes runs a command on into the next line, as when that starts with a backslash."""
    source, base = node.text or b"", node.start_byte
    between = (source[one.end_byte - base : other.start_byte - base] for one, other in pairwise(node.children))
    words = (child.text or b"" for child in node.children if child.type in ("word", "concatenation"))
    return any(b"\n" in gap.replace(b"\\\n", b"") for gap in between) or any(word[:1] == b"\n" for word in words)


def _word(node: Node) -> Word:
    text = _text(node)
    if node.type == "concatenation":
        pieces = [_word(child) for child in node.children]
        return Word("".join(piece.text for piece in pieces), all(piece.is_literal for piece in pieces))
    if node.type == "raw_string":
        return Word(text[1:-1], True)
    if node.type == "string":
        return Word(text[1:-1], not _EXPANDED_IN_QUOTES.search(text[1:-1]))
    return Word(text, node.type in ("word", "number") and not _EXPANDED.search(text))


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
