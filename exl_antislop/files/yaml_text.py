"""YAML, with errors that give the line."""

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ..errors import InvalidFile, first_line


def parse_yaml(text: str) -> object:
    """Parse plain YAML 1.2 data. A key may be given only once, and no tag can build an object or run code."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        place = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        # For a repeated key it goes on to quote both values, which may be secrets.
        raise InvalidFile(f"not valid YAML: {str(error.problem).partition(' with value ')[0]}{place}") from None
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError) as error:
        raise InvalidFile(f"not valid YAML: {first_line(error)}") from None
