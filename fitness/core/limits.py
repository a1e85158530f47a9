"""Sizes past which input is refused or cut. All lie well above real use."""

MAX_METRICS = 200
"""Declared metrics in one definition."""
MAX_PARAMETERS = 1_000
"""In the space of one search."""
MAX_RECORDED_NUMBERS = 1_000
"""Numbers recorded from one reading. Declared metrics come first."""
MAX_CASES = 100_000
MAX_NESTING = 32
"""Depth of a goal file, a JSON result or a candidate's value."""
MAX_GOAL_BYTES = 1_000_000
"""`fitness.toml` and GOAL.md."""
MAX_IMPORT_BYTES = 100_000_000
MAX_IMPORT_LINES = 200_000
MAX_OUTPUT_BYTES = 16_000_000
"""Kept from each stream of a command, and allowed in its result file."""
MAX_CANDIDATE_BYTES = 10_000_000
"""A candidate's values as JSON."""
MAX_CHANGE_BYTES = 100_000_000
"""The files that one trial changes."""
MAX_DIFF_CHARS = 100_000
"""Recorded of a trial's diff. The change itself is kept whole."""
MAX_FEEDBACK_CHARS = 4_000
MAX_BRIEF_BYTES = 24_000
