"""The syntax of the Bayesian Interchange Format: a sequence of blocks, each with a header and statements."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._utils.errors import InputError
from ..text import format_excerpt

_QUOTED = r'"[^"\n]*+"'
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_CHARACTERS = rf'[^"/;{{}}]++|{_QUOTED}|{_COMMENT}|/(?!\*)'  # up to a semicolon or a brace
_SEPARATOR = re.compile(rf"(?:[\s;]++|{_COMMENT})*+")
_HEADER = re.compile(rf"(network|variable|probability)\b((?:{_CHARACTERS})*+)\{{", re.IGNORECASE)
_PROPERTY = re.compile(r'property\b(?:"[^"\n]*+"|[^;])*+;', re.IGNORECASE)  # free text, which may contain a URL
_STATEMENT = re.compile(rf"((?:{_CHARACTERS})*+(?:\{{(?:{_CHARACTERS})*+\}}|(?=[;}}])))")
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|{_COMMENT}")
_WORD = re.compile(rf'{_QUOTED}|[^\s,"]+')
_LIST_ITEM = re.compile(rf'{_QUOTED}|[^\s,"][^,"]*')


class Statement(NamedTuple):
    """A header or a statement, without comments, and the line on which it starts."""

    text: str
    line_number: int

    def make_error(self, message: str) -> InputError:
        return InputError(f"Line {self.line_number}: {message}")


class Block(NamedTuple):
    """A `network`, `variable` or `probability` block, without its `property` statements."""

    keyword: str
    header: Statement
    statements: list[Statement]


def iter_blocks(text: str) -> Iterator[Block]:
    """Yield the blocks of a BIF text."""
    scanner = _Scanner(text)
    while scanner.skip_separators():
        match, line_number = scanner.require(_HEADER, "a `network`, `variable` or `probability` block")
        block = Block(match[1].lower(), Statement(_remove_comments(match[2]), line_number), [])
        while scanner.skip_separators() != "}":
            if not scanner.accept(_PROPERTY):
                expected = f"a statement that ends in ';', or the '}}' of the block on line {block.header.line_number}"
                match, line_number = scanner.require(_STATEMENT, expected)
                block.statements.append(Statement(_remove_comments(match[1]), line_number))
        scanner.position += 1
        yield block


def split_names(text: str, *, at_spaces: bool = False) -> list[str]:
    """Split a list of names at commas, and also `at_spaces`. A name in quotes is never split."""
    return [item.strip('"').strip() for item in (_WORD if at_spaces else _LIST_ITEM).findall(text)]


def _remove_comments(text: str) -> str:
    return (_QUOTED_OR_COMMENT.sub(lambda match: match[1] or " ", text) if "/" in text else text).strip()


class _Scanner:
    def __init__(self, text: str):
        self.position = 0
        self._text, self._counted_position, self._line_number = text, 0, 1

    def skip_separators(self) -> str:
        """Skip white space, comments and semicolons. Return the next character, or "" at the end of the text."""
        self.accept(_SEPARATOR)
        return self._text[self.position : self.position + 1]

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self.position):
            self.position = match.end()
        return match

    def require(self, pattern: re.Pattern[str], expected: str) -> tuple[re.Match[str], int]:
        """Consume `pattern`, and return its match and line number. Raise InputError if it does not match."""
        self._line_number += self._text.count("\n", self._counted_position, self.position)
        self._counted_position = self.position
        if match := self.accept(pattern):
            return match, self._line_number
        excerpt = self._text[self.position : self.position + 80].partition("\n")[0]
        actual = format_excerpt(excerpt) if excerpt else "the end of the file"
        is_xml = excerpt.startswith("<")
        hint = "This is XML: export the network as plain BIF." if is_xml else "Correct it, or export the file again."
        raise Statement(excerpt, self._line_number).make_error(f"Expected {expected}, got {actual}. {hint}")
