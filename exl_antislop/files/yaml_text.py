"""YAML, with errors that give the line."""

import yaml

from ..errors import InvalidFile, first_line, shown


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: dict[object, yaml.Node]) -> yaml.MappingNode:
        """Refuse a key that is given twice, of which PyYAML would keep only the last."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{shown(key.value)} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node


def parse_yaml(text: str) -> object:
    """Parse plain data. No tag can make it build an object or run code."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise InvalidFile(f"not valid YAML: {error.problem}{place}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InvalidFile(f"not valid YAML: {first_line(error)}") from None
