"""Generate the support table of quantifiers.md from the function tables of the backends.

Run `python docs/support_table.py` after adding a quantifier or a backend. A test fails while the page is outdated.
"""

import re
from pathlib import Path

from markovdce._backends.selection import (
    EQUATION_SAMPLING_MODULE,
    FILTER_SAMPLING_MODULE,
    REACTION_SAMPLING_MODULE,
    load_backend,
)
from markovdce._quantifiers.definitions import WholePastTransferEntropy
from markovdce._quantifiers.options import BACKEND_NAMES, SAMPLING_METHOD

PAGE = Path(__file__).with_name("quantifiers.md")


def format_name(kind):
    return f"`{kind.name}`" + " with `history=math.inf`" * (kind is WholePastTransferEntropy)


def format_support_table():
    backends = [load_backend(name) for name in (*BACKEND_NAMES, EQUATION_SAMPLING_MODULE, REACTION_SAMPLING_MODULE)]
    kinds = sorted({kind for backend in backends for kind in backend.functions}, key=format_name)
    headings = [
        *(f'`"{name}"`' for name in BACKEND_NAMES),
        '`"monte_carlo"` on equations',
        '`"monte_carlo"` on networks',
    ]
    rows = [["function", *headings], ["---"] * (len(backends) + 1)]
    tables = [set(backend.functions) for backend in backends]
    tables[BACKEND_NAMES.index(SAMPLING_METHOD)] |= set(load_backend(FILTER_SAMPLING_MODULE).functions)
    rows += [[format_name(kind), *("yes" if kind in table else "no" for table in tables)] for kind in kinds]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    text = re.sub(r"^\| function \| `\"chain.*\n(\|.*\n)*", format_support_table(), PAGE.read_text("utf-8"), flags=re.M)
    PAGE.write_text(text, "utf-8")
