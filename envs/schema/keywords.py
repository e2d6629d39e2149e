"""The JSON Schema keywords that a normalised schema keeps, and those that it drops."""

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
NUMBER_KEYWORDS = (*BOUNDS, "multipleOf")
MAX_SIZE_KEYWORDS = ("maxItems", "maxLength", "maxProperties")
ANNOTATIONS = ("description", "default")

# A schema that states no type gets the first one here whose keywords it uses.
KEYWORDS_BY_TYPE = {
    "object": ("properties", "required", "additionalProperties", "maxProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": NUMBER_KEYWORDS,
    "integer": NUMBER_KEYWORDS,
    "boolean": (),
    "null": (),
}

# The grammar cannot enforce these while a model samples.
UNSUPPORTED = (
    "uniqueItems",
    "not",
    "if",
    "contains",
    "patternProperties",
    "propertyNames",
    "minProperties",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
)
