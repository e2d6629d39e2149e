"""What a model reads and may write: messages, action formats and the grammar."""
