"""The fast path: every patch of torch, transformers and PEFT that only saves time or memory."""
