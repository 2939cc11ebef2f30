"""Flattening of a hierarchical model (the package comp). libsbml reads only copies of validated files."""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import libsbml

from ..._utils.errors import InputError
from .mathml import create_unsupported_error

_MAX_INSTANCE_COUNT = 10_000  # submodels that contain each other can expand exponentially


def flatten_document(
    document: libsbml.SBMLDocument, path: Path, read_document: Callable[[Path], libsbml.SBMLDocument]
) -> None:
    """Replace the submodels of `document`, which is the file `path`, by their elements."""
    plugin = document.getModel().getPlugin("comp")
    if plugin is None or not plugin.getNumSubmodels():
        return
    hierarchy = _Hierarchy(path, document, read_document)
    hierarchy.visit_model(path.name, "", (), False)
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)  # it also rejects inconsistent units and annotations
    options.addOption("abortIfUnflattenable", "none")
    with TemporaryDirectory() as directory:
        hierarchy.write_copies(Path(directory))
        status = document.convert(options)
    # libsbml reports success even if it skips a replacement or a deletion whose target does not exist.
    errors = list(map(document.getError, range(document.getNumErrors())))
    errors = [error for error in errors if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR]
    if errors or status != libsbml.LIBSBML_OPERATION_SUCCESS:
        details = " ".join(error.getMessage().strip().rpartition("\n")[2].strip() for error in errors[::-1])
        raise InputError(f"The submodels cannot be flattened: {details:.500} Correct them.")


class _Hierarchy:
    """The documents that the file `path` refers to, by file name."""

    def __init__(
        self, path: Path, document: libsbml.SBMLDocument, read_document: Callable[[Path], libsbml.SBMLDocument]
    ) -> None:
        self.directory, self.read_document, self.instance_count = path.parent, read_document, 0
        self.documents, self.real_directories = {path.name: document}, (path.parent.resolve(), path.resolve().parent)

    def visit_model(
        self, file_name: str, model_id: str, ancestors: tuple[tuple[str, str], ...], has_scaled_time: bool
    ) -> None:
        """Load the files that a model needs, and reject a cycle. An empty `model_id` is the main model."""
        if (file_name, model_id) in ancestors:
            raise InputError(f"The model {model_id!r} of {file_name} contains itself. Remove one of its submodels.")
        self.instance_count += 1
        if self.instance_count > _MAX_INSTANCE_COUNT:
            raise InputError(f"The model expands to over {_MAX_INSTANCE_COUNT:,} submodels. Simplify it.")
        document, ancestors = self.documents[file_name], (*ancestors, (file_name, model_id))
        model, definitions = document.getModel(), document.getPlugin("comp")
        if model_id and model_id != model.getId():
            if definitions is not None and (external := definitions.getExternalModelDefinition(model_id)) is not None:
                source = self._load_source(external.getSource())
                return self.visit_model(source, external.getModelRef(), ancestors, has_scaled_time)
            if definitions is None or (model := definitions.getModelDefinition(model_id)) is None:
                raise InputError(f"{file_name} has no model {model_id!r}, which a submodel refers to. Define it.")
        if has_scaled_time and "symbols/rateOf" in model.toSBML():  # libsbml does not convert its unit of time
            raise create_unsupported_error(
                "rateOf functions under a timeConversionFactor", f"the model {model.getId()!r}"
            )
        plugin = model.getPlugin("comp")
        for submodel in () if plugin is None else plugin.getListOfSubmodels():
            is_scaled = has_scaled_time or submodel.isSetTimeConversionFactor()
            self.visit_model(file_name, submodel.getModelRef(), ancestors, is_scaled)
        return None

    def _load_source(self, source: str) -> str:
        if re.search(r"[/\\:\0]", name := _get_file_name(source)) or not self._is_adjacent_file(name):
            raise InputError(
                f"The external model {source!r} is not a file in the directory of the document. Copy it there, and "
                "give its name alone as `comp:source`."
            )
        if name not in self.documents:
            try:
                self.documents[name] = self.read_document(self.directory / name)
            except InputError as error:
                raise InputError(f"In the external model {name}: {error}") from None
            if self.documents[name].getLevel() < 3 and not self.documents[name].setLevelAndVersion(3, 1, False):
                raise InputError(f"libsbml cannot convert the external model {name}. Export it as level 3.")
        return name

    def _is_adjacent_file(self, name: str) -> bool:
        """Return whether the file `name` exists in the directory, and is no symbolic link to another directory."""
        path = self.directory / name
        return path.is_file() and path.resolve().parent in self.real_directories

    def write_copies(self, directory: Path) -> None:
        """Write each document to `directory`, and redirect every external reference there."""
        copies = {name: directory / f"{index}.xml" for index, name in enumerate(self.documents)}
        for name, document in self.documents.items():
            definitions = document.getPlugin("comp")
            for external in () if definitions is None else list(definitions.getListOfExternalModelDefinitions()):
                if copy := copies.get(_get_file_name(external.getSource())):
                    external.setSource(str(copy))
                    external.unsetMd5()
                else:  # no submodel uses it
                    definitions.removeExternalModelDefinition(external.getId())
            libsbml.writeSBMLToFile(document, str(copies[name]))


def _get_file_name(source: str) -> str:
    return unquote(source).removeprefix("file:").removeprefix("./")
