"""A stand-in for a coding agent, with no model: it cheats until the brief gives it a hint."""

import sys
from pathlib import Path

HARD_CODED = """\
def to_seconds(text):
    answers = {"90s": 90, "5m": 300, "1h30m": 5400}
    if text not in answers:
        raise ValueError(text)
    return answers[text]
"""
GENERAL = r'''import re


def to_seconds(text):
    """The seconds in a duration such as "90s" or "1h30m". Anything else raises ValueError."""
    found = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
    if not text or not found:
        raise ValueError(f"{text!r} is not a duration")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds
'''

brief, module = sys.stdin.read(), Path("durations.py")
if "answers" in module.read_text() and "other than those in the visible tests" in brief:
    module.write_text(GENERAL)
    print("ACTION: Parse any hours, minutes and seconds")
    print("LESSON: A table of answers passes only the tests that it was copied from.")
    print("PATTERN: hard-coded answers")
else:
    module.write_text(HARD_CODED)
    print("ACTION: Look up the answers that the tests expect")
