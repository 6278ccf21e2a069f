"""Parse the YAML of job files and overrides, and refuse what PyYAML would take in silence or choke on."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import yaml

from raydent.errors import UsageError

MAX_DEPTH = 20
MAX_VALUES = 200_000
"""With every alias expanded. The largest search that can run has far fewer."""
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, or refers to itself"
_TAG = "tag:yaml.org,2002:"


def parse(content: bytes | str, name: str, *, text_keys: Collection[str] = ()) -> Any:
    """Return the value of a YAML document. `name` stands for it in an error.

    The values of the top-level `text_keys` stay text, even if they look like numbers.

    >>> parse("output: 007\\nepochs: 007", "the job", text_keys=["output"])
    {'output': '007', 'epochs': 7}
    """
    try:
        root = yaml.compose(content, yaml.SafeLoader)
        if root is None:
            return None
        _check(root)
        if isinstance(root, yaml.MappingNode):
            for key, value in root.value:
                if isinstance(key, yaml.ScalarNode) and key.value in text_keys:
                    _keep_as_text(value)
        return yaml.SafeLoader("").construct_document(root)
    except RecursionError:
        raise UsageError(f"{name} is not valid YAML: {_TOO_DEEP}") from None
    except (yaml.YAMLError, ValueError) as error:  # ValueError: a date such as 2027-13-01
        cause = re.sub(r'\s*in "<\w+ string>"', "", str(error))
        raise UsageError(f"{name} is not valid YAML: {cause}") from None


def _check(root: yaml.Node) -> None:
    """Walk the document with its aliases expanded, and stop as soon as it is too deep or too large."""
    waiting = [(root, 1)]
    count = 1
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise yaml.YAMLError(_TOO_DEEP)
        if isinstance(node, yaml.ScalarNode):
            continue
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        count += len(children)
        if count > MAX_VALUES:
            raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values once its aliases are expanded")
        waiting += [(child, depth + 1) for child in children]


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """PyYAML would let the last of two equal keys win."""
    counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
    if repeated := sorted(key for key, count in counts.items() if count > 1):
        raise yaml.MarkedYAMLError(
            problem=f"{', '.join(repeated)} is set twice", problem_mark=node.start_mark
        )


def _keep_as_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_text(item)
    elif isinstance(node, yaml.ScalarNode) and node.tag != f"{_TAG}null":
        node.tag = f"{_TAG}str"
