"""Parsing of an SBML document, and rejection of unsupported constructs."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..._utils.errors import Error, InputError
from ..text import read_text
from .preprocessing import PreprocessedXML

if TYPE_CHECKING:
    from libsbml import Model, SBMLDocument

    from ..._models.reactions import ReactionNetwork

_IGNORED_PACKAGES = ("layout", "render", "groups")
_SUPPORTED_PACKAGES = ("comp", "l3v2extendedmath", *_IGNORED_PACKAGES)
_IGNORED_MESSAGE = re.compile(f"[Pp]ackage '?({'|'.join(_IGNORED_PACKAGES)})|[Ll]istOf\\w+ cannot be empty")
# These do not affect the mathematics: metaids, SBO terms, unit ids, annotations, notes, empty lists and their order.
_IGNORED_ERROR_IDS = {10307, 10308, 10309, 10311, *range(10400, 10500), *range(10800, 10900)}
_IGNORED_ERROR_IDS |= {20202, 20203, 20409, 21102, 21103, 21122, 21123}


def read_sbml(path: Path, notes: list[str], *, encoding: str | None = None) -> ReactionNetwork:
    """Read an SBML file as a ReactionNetwork."""
    try:
        import libsbml  # noqa: F401
    except ImportError:
        raise Error(
            f'{path}: Reading SBML needs python-libsbml. In a clone of markovdce, run: pip install ".[sbml]"'
        ) from None
    from .composition import flatten_document
    from .model import SBMLConverter

    document = _parse_document(read_text(path, notes, encoding))
    try:
        if document.getLevel() > 2 and document.isPackageEnabled("comp"):
            flatten_document(document, path, lambda other: _parse_document(read_text(other, notes, encoding)))
        _validate_constructs(document.getModel())
        return SBMLConverter(document.getModel(), notes).build_network()
    except RecursionError:
        raise InputError("A formula is nested too deeply, or a function calls itself. Simplify it.") from None


def _parse_document(text: str) -> SBMLDocument:
    """Return a valid document of level 2 or 3."""
    import libsbml

    xml = PreprocessedXML(text.lstrip())
    document = libsbml.readSBMLFromString(xml.text)
    plugins = map(document.getPlugin, range(document.getNumPlugins()))
    packages = {plugin.getURI(): plugin.getPackageName() for plugin in plugins}
    for index in range(document.getNumUnknownPackages()):
        packages[document.getUnknownPackageURI(index)] = document.getUnknownPackagePrefix(index)
    if used := [name for uri, name in packages.items() if uri in xml.namespaces and name not in _SUPPORTED_PACKAGES]:
        raise InputError(f"The SBML package {used[0]!r} is not supported. Export the model as core SBML.")
    for error in map(document.getError, range(document.getNumErrors())):
        message = " ".join(error.getMessage().split())
        is_ignored = error.getPackage() in _IGNORED_PACKAGES or error.getErrorId() in _IGNORED_ERROR_IDS
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR and not (is_ignored or _IGNORED_MESSAGE.search(message)):
            raise InputError(f"Line {error.getLine()} is not valid SBML: {message:.500} Correct it.")
    if document.getModel() is None:
        raise InputError("The file has no SBML model. Export it again.")
    document.getErrorLog().clearLog()
    if document.getLevel() < 2 and not document.setLevelAndVersion(2, 4, False):
        raise InputError("libsbml cannot convert this model from level 1. Export it as level 2 or 3.")
    return document


def _validate_constructs(model: Model) -> None:
    from .mathml import create_unsupported_error

    unsupported = {
        "algebraic rules": [rule for rule in model.getListOfRules() if rule.isAlgebraic() and rule.isSetMath()],
        "fast reactions": [reaction for reaction in model.getListOfReactions() if reaction.getFast()],
    }
    for construct, elements in unsupported.items():
        if elements:
            raise create_unsupported_error(construct, f"line {elements[0].getLine()}")
