"""One module a tab. Each lays out its components, and wires them to handlers of plain values."""
