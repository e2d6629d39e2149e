"""Follows a reply byte by byte, so that the cursor knows which string or number is being written, and how it ends."""

import re

MAX_NUMBER_CHARS = 16
MAX_SIGNIFICANT_DIGITS = 6
NUMBER_BYTES = b"0123456789.eE+-"
# A string with a pattern or a format may not be closable yet. These steer it towards its end.
STEERING = '"}],@.0aA'


class Scanner:
    """Scans JSON. The other syntaxes extend it."""

    def __init__(self) -> None:
        self.key = ""  # the key of the current value
        self.in_string = False
        self.is_escaped = False  # whether the last byte began an escape
        self.string_choices = 0  # the tokens chosen since the last quote, which the cursor counts
        self.number = b""
        self._string = bytearray()

    def read(self, text: bytes) -> None:
        for byte in text:
            self._read_byte(byte)
            if not self.in_string and byte in NUMBER_BYTES:
                self.number += bytes([byte])
            else:
                self.number = b""

    def closers(self) -> list[str]:
        """Returns the texts that are tried, in order, to end the current value."""
        return ['"'] if self.in_string else ["}", "]", ","]

    def last_resorts(self) -> list[str]:
        """Returns what is tried in their place, far over a budget."""
        return list(STEERING)

    def is_long_number(self) -> bool:
        """Whether the current number has all the digits that it needs. A large amount keeps its two decimals."""
        if len(self.number) >= MAX_NUMBER_CHARS:
            return True
        has_two_decimals = re.fullmatch(rb"-?\d+\.\d{2,}", self.number) is not None
        significant_digits = len(self.number.replace(b".", b"").lstrip(b"-0"))
        return has_two_decimals and significant_digits >= MAX_SIGNIFICANT_DIGITS

    def _read_byte(self, byte: int) -> None:
        if byte == ord('"') and not self.is_escaped:
            self._set_in_string(not self.in_string)
            if self.in_string:
                self._string.clear()
        elif self.in_string:
            self._string.append(byte)
        elif byte == ord(":"):
            self.key = self._string.decode(errors="replace")
        self.is_escaped = self.in_string and byte == ord("\\") and not self.is_escaped

    def _set_in_string(self, in_string: bool) -> None:
        self.in_string = in_string
        self.string_choices = 0
