"""The schema of an action that is nothing but a model's reply, as with a table of prompts.

The mark is in the schema, so that it is stored with a run and reaches the clients of `envlab serve`.
"""

from envs.schema.nodes import Schema

PLAIN_REPLY_FIELD = "reply"
MARK = "x-envlab-plain-reply"


def plain_reply_schema() -> Schema:
    properties = {PLAIN_REPLY_FIELD: {"type": "string"}}
    return {"type": "object", "properties": properties, "required": [PLAIN_REPLY_FIELD], MARK: True}


def is_plain_reply(schema: Schema) -> bool:
    return schema.get(MARK) is True
