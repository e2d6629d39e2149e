"""The syntaxes in which a reply is written under the grammar: JSON, and two that chat templates have for tool calls."""
