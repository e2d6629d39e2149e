"""Tokenises a chat so that control tokens come only from the template, and never from the text of a message.

A message is escaped before the template sees it: a mark goes between the characters of whatever spells a control token.
The rendered chat is then tokenised as a whole, and where it has marks, they are dropped and the text is read as text.
"""

import re
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

MARK = "\ufdd2"  # a noncharacter, which Unicode keeps for such uses
# Many tokenizers add these without marking them as special, and not every template names them.
USUAL_CONTROL_TOKEN = re.compile(r"<\|.+\|>|</?(think|tool_call|tool_response)>")
MAX_CACHED_SEGMENTS = 2048


class ChatEncoder:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        template = str(tokenizer.chat_template)
        # Other added tokens are ordinary text, such as Gemma's line breaks and HTML tags.
        self.control_ids: dict[str, int] = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or USUAL_CONTROL_TOKEN.fullmatch(token.content)
            or (token.content.strip() and token.content in template)
        }
        longest_first = sorted(self.control_ids, key=len, reverse=True)
        self.control_token = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # SentencePiece puts a space before a text. A text that continues another is read after a line break instead.
        self._lead = "\n" if tokenizer.tokenize("a")[0].startswith("▁") else ""
        self._segment = lru_cache(MAX_CACHED_SEGMENTS)(self._encode_segment)  # The system prompt and the markup recur.

    def escape(self, value: Any) -> Any:
        """Marks the control tokens that are spelt in a text, or anywhere in a JSON value."""
        if isinstance(value, str):
            return self.control_token.sub(lambda token: MARK.join(token[0]), value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escape(item) for item in value]
        return value

    def encode(self, chat: str, continues: bool = True) -> list[int]:
        """Tokenises markup with escaped text in it. Unless it `continues` other tokens, it is a context's start."""
        starts = [token.start() for token in self.control_token.finditer(chat)]
        ids = []
        for start, end in pairwise([0, *starts, len(chat)]):
            ids += self._segment(chat[start:end], self._lead if continues or start else "")
        return ids

    def _encode_segment(self, segment: str, lead: str) -> list[int]:
        """Tokenises text that has no control token, except perhaps at its start."""
        if MARK not in segment:
            return self._ids(lead + segment)[len(self._ids(lead)) :]
        if token := self.control_token.match(segment):
            return [self.control_ids[token[0]], *self._encode_segment(segment[token.end() :], self._lead)]
        return self._text_ids(lead + segment.replace(MARK, ""))[len(self._text_ids(lead)) :]

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False) if text else []

    def _text_ids(self, text: str) -> list[int]:
        """Tokenises with no added tokens. `split_special_tokens` would still match those that are not special."""
        encoding = self._bare_tokenizer.encode(text)
        ids = []
        for token, token_id in zip(encoding.tokens, encoding.ids, strict=True):
            if self.control_ids.get(token) == token_id and len(token) > 1:  # The merges can make it too.
                ids += [piece.id for character in token for piece in self._bare_tokenizer.model.tokenize(character)]
            else:
                ids.append(token_id)
        return ids

    @cached_property
    def _bare_tokenizer(self) -> Any:
        backend = self.tokenizer.backend_tokenizer
        bare = type(backend)(backend.model)
        bare.normalizer = backend.normalizer
        bare.pre_tokenizer = backend.pre_tokenizer
        return bare
