"""A `judge.function` for a worker in another process."""


def abstain(output):
    return None
