"""Validation and reduction of an SBML file's XML, before libsbml parses it."""

import re
from functools import lru_cache
from xml.parsers import expat

from ..._utils.errors import InputError

_MAX_DEPTH = 400  # libsbml's parser crashes on deep nesting
# These packages only draw or group the model. A level 2 file declares them under the second address.
_IGNORED_NAMESPACE = re.compile(
    r"http://www.sbml.org/sbml/\S*/(layout|render|groups)/|http://projects.eml.org/bcb/sbml/"
)
_SBML_NAMESPACE = "http://www.sbml.org/sbml/level"


class PreprocessedXML:
    """The XML `text` without the contents of notes, annotations and diagrams, which dominate the parsing time.

    `namespaces` contains the namespaces that the remaining elements use.
    """

    def __init__(self, text: str) -> None:
        self._names: set[str] = set()
        self._depth = self._annotation_depth = 0  # the latter is 0 outside notes and annotations
        self._offsets = [0]  # alternating start and end byte offsets of the retained segments
        parser = self._parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._enter_element, self._leave_element
        parser.EntityDeclHandler = _reject_entity
        try:
            parser.Parse(text, True)
        except expat.ExpatError as error:
            raise InputError(f"The file is not XML: {error}. Export or download it again as SBML.") from None
        self.namespaces = {name.partition(" ")[0] for name in self._names}
        data = text.encode()
        parts = [data[begin:end] for begin, end in zip(self._offsets, [*self._offsets[1:], None], strict=True)]
        parts[1::2] = [b"\n" * part.count(b"\n") for part in parts[1::2]]  # preserve line numbers
        text = b"".join(parts).decode()
        body = text.partition("?>")[2] if text.startswith("<?xml ") else text
        self.text = f'<?xml version="1.0" encoding="UTF-8"?>{body}'  # the declared encoding no longer applies

    def _enter_element(self, element: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise InputError(f"The XML is nested over {_MAX_DEPTH} levels deep. Simplify its formulas.")
        if self._annotation_depth:
            if len(self._offsets) % 2:
                self._offsets.append(self._parser.CurrentByteIndex)
        elif _is_ignored(element):
            self._annotation_depth = self._depth
        elif self._depth > 1:  # the root only declares its packages
            self._names.add(element)
            self._names.update(attributes)

    def _leave_element(self, _: str) -> None:
        if self._depth == self._annotation_depth:
            self._annotation_depth = 0
            if not len(self._offsets) % 2:
                self._offsets.append(self._parser.CurrentByteIndex)
        self._depth -= 1


@lru_cache(maxsize=1024)
def _is_ignored(element: str) -> bool:
    is_annotation = element.endswith((" notes", " annotation")) and element.startswith(_SBML_NAMESPACE)
    return is_annotation or bool(_IGNORED_NAMESPACE.match(element))


def _reject_entity(name: str, *_: object) -> None:
    raise InputError(f"The file declares the XML entity {name!r}. SBML has no entities: replace it by its value.")
