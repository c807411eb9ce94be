"""From text to a typed tree with source spans."""

from maxentdsl.syntax.parser import parse, parse_expression
from maxentdsl.syntax.source import read_spec, spec_source

__all__ = ["parse", "parse_expression", "read_spec", "spec_source"]
