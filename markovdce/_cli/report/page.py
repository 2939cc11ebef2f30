"""The report's page: sections of blocks, rendered as one self-contained HTML file."""

import base64
import html
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

from ..._utils.display import escape_unprintable
from ..._utils.errors import Error
from ..formatting.tables import DisplayTable, PreformattedText, replace_keywords_with_options
from ..options.plot import render_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_VARIABLES = 60
MAX_GRAPH_NODES = 36  # with more, the labels are illegible at the width of the page
_PIXELS_PER_POINT = 1.5
_CODE_PATTERN = re.compile(r"`([^`]{1,40})`|(?<!\S)(--[a-z][a-z-]*)")
_LONG_WORD_PATTERN = re.compile(r"\S{13,}")


class EmbeddedFigure(NamedTuple):
    """An image with its display width in pixels."""

    data_uri: str
    width: int
    caption: str


class DefinitionList(NamedTuple):
    """Terms and their definitions."""

    definitions: dict[str, str]


class Footnote(str):
    """A paragraph in small type."""


type PageBlock = str | PreformattedText | Footnote | DisplayTable | EmbeddedFigure | DefinitionList


@dataclass
class Page:
    """The variables of the template page.html."""

    title: str
    subtitle: str = ""
    notes: list[str] = field(default_factory=list)
    sections: dict[str, list[PageBlock]] = field(default_factory=dict)

    @contextmanager
    def open_section(self, heading: str, required: bool = False) -> Iterator[list[PageBlock]]:
        """Yield the section's blocks. Unless it is `required`, an Error becomes a paragraph instead of propagating."""
        blocks = self.sections.setdefault(heading, [])
        try:
            yield blocks
        except Error as error:
            if required:
                raise
            blocks.append(f"Omitted. {replace_keywords_with_options(str(error))}")

    def render_html(self) -> str:
        import jinja2

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {"printable": escape_unprintable, "type_name": lambda block: type(block).__name__}
        environment.filters |= {"mark_code": _mark_code, "mark_line_breaks": _mark_line_breaks}
        template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return environment.from_string(template).render(vars(self), zip=zip)


def _mark_code(text: str) -> str:
    """Escape `text`, and put its options and its text in backticks into code elements, which do not wrap."""
    return _CODE_PATTERN.sub(r"<code>\1\2</code>", html.escape(text, quote=False))


def _mark_line_breaks(cell: str) -> str:
    """Escape `cell`. Let a long name wrap after its underscores, and keep a probability on the line of its label."""
    text = _LONG_WORD_PATTERN.sub(lambda word: re.sub(r"(?<=...)_", "_<wbr>", word[0]), html.escape(cell, quote=False))
    return re.sub(r": (?=\d)", ":&nbsp;", text)


def embed_figure(draw: Callable[[], Axes], caption: str) -> EmbeddedFigure:
    """Render a figure as an SVG data URI. Inside an image tag it cannot run scripts, and a reader can save it."""
    image = render_figure(draw, "svg")
    width_in_points = float(re.findall(rb'width="([\d.]+)pt"', image)[0])
    data_uri = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
    return EmbeddedFigure(data_uri, round(width_in_points * _PIXELS_PER_POINT), caption)
