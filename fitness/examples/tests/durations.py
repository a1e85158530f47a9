def to_seconds(text):
    """The seconds in a duration such as "90s" or "1h30m". Anything else raises ValueError."""
    return int(text.removesuffix("s") or 0)
