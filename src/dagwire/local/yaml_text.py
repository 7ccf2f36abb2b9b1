"""Reading YAML without the implicit types of YAML 1.1, which turn `NO` into False and `010` into 8."""

import re
from collections.abc import Collection
from typing import Any

import yaml

_TAG_PREFIX = "tag:yaml.org,2002:"
_IMPLICIT_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _JsonScalarLoader(yaml.SafeLoader):
    """A loader that infers a type only for a scalar in JSON syntax."""

    yaml_implicit_resolvers: dict[Any, Any] = {
        None: [(_TAG_PREFIX + name, re.compile(rf"({pattern})\Z")) for name, pattern in _IMPLICIT_TYPES.items()]
    }


def load_yaml_as_typed(text: str, text_fields: Collection[str]) -> Any:
    """Load a mapping whose scalar keys and values stay text, as do the `text_fields` of a value that is a mapping."""
    loader = _JsonScalarLoader(text)
    root = loader.get_single_node()
    for key, value in _get_items(loader, root):
        fields = [node for name, node in _get_items(loader, value) if name.value in text_fields]
        for node in (key, value, *(field for field in fields if field.tag != _TAG_PREFIX + "null")):
            if isinstance(node, yaml.ScalarNode):
                node.tag = _TAG_PREFIX + "str"
    return root and loader.construct_document(root)


def _get_items(loader: _JsonScalarLoader, node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        return []
    loader.flatten_mapping(node)  # resolves `<<`
    return list(node.value)
