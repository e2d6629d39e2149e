"""A schema carries its syntax in an annotation, so that samplers, caches and processes pass both on as one value."""

from dataclasses import asdict

from envs.schema.nodes import Schema, without
from training.prompts.syntax.base import Syntax
from training.prompts.syntax.brace_syntax import BraceSyntax
from training.prompts.syntax.json_syntax import JsonSyntax
from training.prompts.syntax.xml_syntax import XmlSyntax

SYNTAX_KEYWORD = "x-syntax"
SYNTAXES: dict[str, type[Syntax]] = {"json": JsonSyntax, "xml": XmlSyntax, "braces": BraceSyntax}


def with_syntax(schema: Schema, syntax: Syntax) -> Schema:
    return schema | {SYNTAX_KEYWORD: [syntax.name, asdict(syntax)]}


def split_syntax(schema: Schema) -> tuple[Schema, Syntax]:
    """The inverse of `with_syntax`. A schema with no annotation is written as JSON."""
    name, fields = schema.get(SYNTAX_KEYWORD, (JsonSyntax.name, {}))
    return without(schema, SYNTAX_KEYWORD), SYNTAXES[name](**fields)


def lark_grammar(schema: Schema) -> str:
    """Returns the grammar for llguidance, also inside vLLM, of a schema that may carry a syntax."""
    schema, syntax = split_syntax(schema)
    return syntax.lark(schema)
