"""List the fixes that error messages suggest, and which of them tests/test_suggested_fixes.py does not trigger.

A suggestion is an imperative sentence in a string literal. The readers of tables and time series have their own tests.
"""

import ast
import re
import tempfile
from collections import defaultdict
from contextlib import chdir

from harness import TESTS

PACKAGE = TESTS.parent / "markovdce"
EXCLUDED_MODULES = ("_io/tables", "_io/time_series", "_io/matrices/spreadsheet")
PLACEHOLDER = "{}"
_VERBS = (
    "Add|Analyze|Apply|Ask|Build|Call|Change|Check|Choose|Compute|Condition|Convert|Copy|Correct|Create|Declare|Define|"
    "Delete|Discretize|Divide|Drop|Export|Fix|Give|Include|Increase|Install|Intervene|Keep|Leave|List|Lower|Make|Merge|"
    "Move|Name|Narrow|Omit|Orient|Pass|Put|Query|Raise|Read|Reduce|Remove|Rename|Replace|Rescale|Restrict|Return|"
    "Rewrite|Run|Save|Select|Separate|Set|Shorten|Simulate|Sort|Specify|Split|Start|Supply|Swap|Try|Upgrade|Use|Widen|Write"
)
_SUGGESTION = re.compile(rf"(?:{_VERBS})\b|(?:To|For|If|With|In|Otherwise)\b.*?, (?:{_VERBS.lower()})\b")


def iter_suggestions():
    """Yield the module, the line number and the text of each imperative sentence in a message."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for line_number, text in _iter_strings(ast.parse(path.read_text("utf-8"))):
            for sentence in re.split(r"(?<=[.?]) +|^\{\} ", text.strip()):
                if _SUGGESTION.match(sentence) and " " in sentence:
                    yield path.relative_to(PACKAGE).as_posix(), line_number, sentence


def _iter_strings(node):
    """Yield the string literals under `node`, except docstrings and the help of options."""
    if isinstance(node, ast.JoinedStr):
        yield (
            node.lineno,
            "".join(part.value if isinstance(part, ast.Constant) else PLACEHOLDER for part in node.values),
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)) and not (
        isinstance(node, ast.keyword) and node.arg in ("help", "description")
    ):
        for child in ast.iter_child_nodes(node):
            yield from _iter_strings(child)


def collect_triggered_messages():
    import test_suggested_fixes as tests

    tests.memory.get_available_bytes = lambda: tests.AVAILABLE_BYTES
    for _, function, argument, *_ in tests.CASES:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            error, notes = tests.collect_messages(function, argument)
        yield " ".join((error or notes).split())


if __name__ == "__main__":
    locations = defaultdict(list)
    for module, line_number, sentence in iter_suggestions():
        if not module.startswith(EXCLUDED_MODULES):
            locations[sentence].append(f"{module}:{line_number}")
    messages = "\n".join(collect_triggered_messages())
    missing = [
        text for text in locations if not re.search(".+".join(map(re.escape, text.split(PLACEHOLDER))), messages)
    ]
    for sentence in missing:
        print(f"{locations[sentence][0]}: {sentence}")
    print(f"{len(locations) - len(missing)} of {len(locations)} distinct suggestions are triggered.")
