"""YAML read into typed models, with errors that name the key and its line."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo

from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.tables import read_text

MAX_YAML_MB = 2
MAX_DEPTH = 32
MAX_NODE_COUNT = 100_000  # with every alias expanded


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / os.path.expanduser(path)


FilePath = Annotated[Path, AfterValidator(_resolve_relative_path)]
"""A path that is relative to the file which names it."""

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.CSafeLoader):
    """Reads a heading of 045 as 45, where YAML 1.1 sees octal, and OpenCV's matrices as maps."""


_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))
_Loader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, deep=True)
)


def _check_limits(path: Path, text: str) -> None:
    """Scan the event stream, which needs neither recursion nor the expansion of aliases."""
    node_count = 0
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            anchor_sizes[event.anchor] = MAX_NODE_COUNT  # an alias within it is a cycle
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = node_count - start_count
        elif isinstance(event, yaml.AliasEvent):
            node_count += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            node_count += 1
        if len(open_collections) > MAX_DEPTH:
            raise PilotageError(f"{path} is nested more than {MAX_DEPTH} levels deep")
        if node_count > MAX_NODE_COUNT:
            raise PilotageError(f"{path} is over the limit of {MAX_NODE_COUNT:,} YAML values")


def parse_yaml_documents(path: Path, text: str) -> list[dict[Any, Any]]:
    """The one or more non-empty documents of `text`, which `path` names in errors."""
    try:
        _check_limits(path, text)
        documents = [d for d in yaml.load_all(text, _Loader) if d is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise PilotageError(f"{path} line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        # PyYAML's constructors raise built-in errors for a value that contradicts its tag.
        raise PilotageError(f"{path} is not valid YAML: {error}") from None
    if not documents or not all(isinstance(document, dict) for document in documents):
        raise PilotageError(f"{path} must hold `key: value` lines")
    return documents


def read_yaml(path: Path, model: type[Model]) -> Model:
    text = read_text(path, MAX_YAML_MB)
    content, *later_documents = parse_yaml_documents(path, text)
    if later_documents:
        raise PilotageError(f"{path} holds several YAML documents: remove each `---` line")
    line_numbers: dict[tuple[str, ...], int] = {}
    for root in yaml.compose_all(text, _Loader):
        line_numbers |= _index_key_lines(path, root, ())
    try:
        # A section whose keys are all commented out is equivalent to an absent one.
        values = {key: value for key, value in content.items() if value is not None}
        return model.model_validate(values, context=path.parent)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        detail = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        keys = tuple(map(str, detail["loc"]))
        prefixes = [keys[:n] for n in range(len(keys), 0, -1) if keys[:n] in line_numbers]
        location = f"{path} line {line_numbers[prefixes[0]]}" if prefixes else str(path)
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = "unknown key" + _suggest_key(model, keys)
        raise PilotageError(": ".join(filter(None, [location, ".".join(keys), message]))) from None


def write_yaml(path: Path, model: BaseModel) -> None:
    path.write_text(yaml.safe_dump(model.model_dump(mode="json"), sort_keys=False))


def _index_key_lines(
    path: Path, node: yaml.Node, parent_keys: tuple[str, ...]
) -> dict[tuple[str, ...], int]:
    line_numbers: dict[tuple[str, ...], int] = {}
    if isinstance(node, yaml.MappingNode) and len(parent_keys) < 4:
        for key, value in node.value:
            keys, line = (*parent_keys, str(key.value)), key.start_mark.line + 1
            if keys in line_numbers:
                raise PilotageError(f"{path} line {line}: {'.'.join(keys)} is given twice")
            line_numbers |= {keys: line, **_index_key_lines(path, value, keys)}
    return line_numbers


def _suggest_key(model: type[BaseModel], keys: Sequence[str]) -> str:
    for key in keys[:-1]:
        if key not in model.model_fields:  # an index into a list
            continue
        annotation = model.model_fields[key].annotation
        section = next(iter(get_args(annotation)), annotation)  # of an optional section too
        if not (isinstance(section, type) and issubclass(section, BaseModel)):
            return ""
        model = section
    matches = get_close_matches(keys[-1].lower(), model.model_fields, 1)
    return f"; did you mean {matches[0]}?" if matches else ""
