"""A whole client: gives a user the same arm as every other edge does."""


def fnv1a(text):
    state = 0x811C9DC5
    for character in text:
        state = (state ^ ord(character)) * 0x01000193 % 2**32
    return state


def assign(allocation, user_id):
    bucket = fnv1a(str(fnv1a(f"{allocation['experiment']}{user_id}"))) % 10_000
    return next(arm for arm, start, end in allocation["ranges"] if start <= bucket < end)
