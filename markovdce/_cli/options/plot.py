"""The option --plot, and the rendering of figures to files."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..._io.files import open_atomic, parse_path, validate_writable
from ..._utils.errors import make_unknown_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_EXTENSIONS = (".png", ".pdf", ".svg")


def _validate_plot_path(_context: click.Context, _option: click.Parameter, text: str | None) -> Path | None:
    path = None if text is None else parse_path(text)
    if path is not None and path.suffix.lower() not in _FIGURE_EXTENSIONS:
        raise make_unknown_error("extension", path.suffix, _FIGURE_EXTENSIONS, " for --plot")
    return None if path is None else validate_writable(path)


plot_option = click.option(
    "--plot", "plot_path", metavar="FILE", callback=_validate_plot_path, help="Also write a figure: .png, .pdf or .svg."
)


def save_figure(path: Path | None, draw: Callable[[], Axes]) -> None:
    """Write the figure of the axes that `draw` returns to `path`, unless `path` is None."""
    if path is None:
        return
    image = render_figure(draw, path.suffix[1:].lower())
    with open_atomic(path) as file:
        file.write(image)


def render_figure(draw: Callable[[], Axes], image_format: str) -> bytes:
    """Return the figure of the axes that `draw` returns, encoded as "png", "pdf" or "svg"."""
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    # Text is stored as text, which journals require. A fixed salt and no date make the output reproducible.
    settings: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "markovdce"}
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        if image_format == "svg":  # the viewer supplies the fonts, so missing glyphs do not matter
            warnings.filterwarnings("ignore", "Glyph")
        figure, image = draw().get_figure(root=True), io.BytesIO()
        assert figure is not None
        figure.savefig(image, format=image_format, dpi=200, metadata=metadata, bbox_inches="tight")
    pyplot.close(figure)
    return image.getvalue()
