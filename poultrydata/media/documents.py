"""YAML documents that people write: manifests, studies, calibrations and `data.yaml`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from poultrydata.core.errors import InputError, suggest
from poultrydata.media.text import read_text

Document = TypeVar("Document")

MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_VALUES = 1_000_000  # Counted with aliases expanded, which is what stops an alias bomb.

_PARAMETER = re.compile(r"\$\{(\w+)\}")


class _Loader(yaml.SafeLoader):
    """Reads scalars as their authors mean them, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
    # YAML 1.1 reads the ratios 7:2:1 in base 60, and the folder 010 in base 8.
    if ":" in node.value or re.fullmatch(r"0\d+", node.value):
        return node.value
    return yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


def _text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
    # JSON escapes an emoji as two halves, which this joins.
    halves = str(loader.construct_scalar(node)).encode("utf-16", "surrogatepass")
    if broken := re.search("[\0\ud800-\udfff]", text := halves.decode("utf-16", "surrogatepass")):
        problem = f"{broken[0]!r} is no letter"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return text


def _boolean(_: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
    # A class may well be called "no" or "on".
    return {"true": True, "false": False}.get(node.value.lower(), node.value)


_Loader.add_constructor("tag:yaml.org,2002:str", _text)
_Loader.add_constructor("tag:yaml.org,2002:int", _number)
_Loader.add_constructor("tag:yaml.org,2002:float", _number)
_Loader.add_constructor("tag:yaml.org,2002:bool", _boolean)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    """The plain values of a YAML file."""
    return _parse(path)[1]


def read_document(
    path: Path, schema: type[Document], *, newest: int, parameters: dict[str, str] | None = None
) -> Document:
    """A YAML file as `schema`, a `msgspec.Struct` with a `version` that forbids unknown fields.

    `${name}` in any text is filled from `parameters`, or else from the defaults under the
    document's own `parameters` key. A mistake names its key, its line and the nearest valid key.
    """
    root, values = _parse(path)
    if root is None or not isinstance(values, dict):
        raise InputError("this holds no `key: value` lines.", file=path)
    if isinstance(version := values.get("version"), int) and version > newest:
        raise InputError(
            f"this is version {version} of the format, and {newest} is the newest known here.",
            file=path,
            fix="Upgrade poultrydata.",
        )
    declared = values.pop("parameters", None) or {}
    if not isinstance(declared, dict):
        raise InputError("`parameters` must map names to their defaults.", file=path)
    for name in (parameters or {}).keys() - declared.keys():
        fix = suggest(name, map(str, declared)) if declared else "It takes none."
        raise InputError(f"there is no parameter called {name!r}.", file=path, fix=fix)
    try:
        filled = _fill(values, declared | (parameters or {}), path)
        return msgspec.convert(filled, schema, strict=False)
    except msgspec.ValidationError as error:
        raise _explain(error, root, schema, path) from None


def line_of(path: Path, key: str) -> int | None:
    """Where a key such as `sources.0.classes` stands, for a mistake that is found later."""
    root = _parse(path)[0]
    return None if root is None else _line_of(root, key.split("."))


def _parse(path: Path) -> tuple[yaml.Node | None, Any]:
    if not path.is_file():
        raise InputError("there is no such file.", file=path, fix="Check the path.")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"a YAML file may hold at most {MAX_YAML_BYTES:,} bytes.", file=path)
    try:
        loader = _Loader(read_text(path))
        root = loader.get_single_node()
        if root is None:
            return None, None
        if any(count >= MAX_YAML_VALUES for count, _ in enumerate(_nodes(root))):
            raise InputError(f"its aliases expand to over {MAX_YAML_VALUES:,} values.", file=path)
        return root, loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        is_syntax = isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError)
        raise InputError(
            f"this is not valid YAML: {error.problem}.",
            file=path,
            line=error.problem_mark.line + 1 if error.problem_mark else None,
            fix="Indent with spaces, and put Windows paths in single quotes." if is_syntax else "",
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"this is not valid YAML: {cause}.", file=path) from None


def _nodes(root: yaml.Node) -> Iterator[yaml.Node]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            waiting += [part for pair in node.value for part in pair]


def _fill(value: Any, parameters: dict[str, Any], path: Path) -> Any:
    def lookup(match: re.Match[str]) -> str:
        if parameters.get(match[1]) is None:
            raise InputError(
                f"the parameter {match[1]!r} has no value.",
                file=path,
                fix=f"Declare it under `parameters`, and give it with --set {match[1]}=VALUE.",
            )
        return str(parameters[match[1]])

    if isinstance(value, dict):
        return {str(key): _fill(item, parameters, path) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, parameters, path) for item in value]
    return _PARAMETER.sub(lookup, value) if isinstance(value, str) else value


def _explain(error: Exception, root: yaml.Node, schema: type, path: Path) -> InputError:
    cause, _, location = str(error).partition(" - at `$")
    steps = re.findall(r"\w[\w-]*", location)
    fix = ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
        fix = suggest(unknown[1], _choices(msgspec.inspect.type_info(schema), steps))
        cause, steps = "there is no such key", [*steps, unknown[1]]
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        cause, fix = f"the key `{missing[1]}` is missing", "Add it."
    elif invalid := re.fullmatch(r"Invalid enum value '?(.*?)'?", cause):
        fix = suggest(invalid[1], _choices(msgspec.inspect.type_info(schema), steps))
        cause = f"{invalid[1]!r} is not a valid value"
    key = f"`{'.'.join(steps)}`: " if steps else ""
    message = f"{key}{cause[:1].lower()}{cause[1:].rstrip('.')}."
    return InputError(message, file=path, line=_line_of(root, steps), fix=fix)


def _choices(info: Any, steps: list[str]) -> list[str]:
    """The keys, or the fixed values, that the schema allows at the end of `steps`."""
    kinds = msgspec.inspect
    if isinstance(info, kinds.UnionType):
        return [choice for member in info.types for choice in _choices(member, steps)]
    if isinstance(info, kinds.CollectionType):
        return _choices(info.item_type, steps[1:]) if steps else []
    if isinstance(info, kinds.DictType):
        return _choices(info.value_type, steps)  # msgspec leaves a dict's keys out of its paths.
    if isinstance(info, kinds.StructType):
        fields = {field.encode_name: field.type for field in info.fields}
        return _choices(fields.get(steps[0]), steps[1:]) if steps else list(fields)
    return [str(value) for value in info.values] if isinstance(info, kinds.LiteralType) else []


def _line_of(node: yaml.Node, steps: list[str]) -> int:
    line = node.start_mark.line
    for step in steps:
        if isinstance(node, yaml.SequenceNode) and step.isdecimal() and int(step) < len(node.value):
            node = node.value[int(step)]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, child in node.value:
                if key.value == step:
                    node, line = child, key.start_mark.line
    return line + 1
