"""What a run does, in order: launching, the phases, and the training loop."""
