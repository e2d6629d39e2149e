"""A reward function as TRL takes it. Each column of the table is an argument."""


def length(completions: list[str], words: list[int], **kwargs: object) -> list[float]:
    """1 for the wanted number of words, and less the further a reply is from it."""
    return [1 / (1 + abs(len(reply.split()) - wanted)) for reply, wanted in zip(completions, words, strict=True)]
