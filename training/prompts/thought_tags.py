"""The tags between which chat templates put a model's thought."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class ThoughtTags:
    opening: str
    closing: str
    after: str  # between the closing tag and the reply
    empty: str  # what follows the opening's line in a thought with nothing in it

    def is_open(self, prompt: str) -> bool:
        """Whether the prompt ends inside a thought."""
        return prompt.rstrip().endswith(self.opening)

    def closed(self, prompt: str) -> str:
        """Returns the prompt with the thought at its end closed."""
        return f"{prompt.rstrip()}\n{self.empty}{self.closing}{self.after}"

    def removed(self, markup: str) -> str:
        """Returns the markup without its empty thoughts, be they open or closed."""
        return re.sub(rf"({re.escape(self.opening)}|{re.escape(self.closing)})\s*", "", markup)


KNOWN_TAGS = (
    ThoughtTags("<think>", "</think>", after="\n\n", empty="\n"),
    ThoughtTags("<|channel>thought", "<channel|>", after="", empty=""),  # Gemma 4's
)


def thought_tags(template: str) -> ThoughtTags | None:
    """Returns the tags that a template's source has."""
    return next((tags for tags in KNOWN_TAGS if tags.opening in template or tags.closing in template), None)
