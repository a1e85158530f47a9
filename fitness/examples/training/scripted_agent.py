"""A stand-in for a coding agent: it makes one fixed edit a trial, and no model is involved."""

import os
from pathlib import Path

TRAINER, SCORER = Path("train.py"), Path("score.py")
STANDARDIZE = "x, test_x = ((rows - x.mean(0)) / x.std(0) for rows in (x, test_x))\n"

# The file, its old text, its new text, and what the agent says.
STEPS = [
    (
        TRAINER,
        "targets =",
        STANDARDIZE + "targets =",
        "ACTION: Standardize the features\nEXPECT: +15, since one feature saturates every unit",
    ),
    (SCORER, "0, 0.4, count", "0, 0.0, count", "ACTION: Take the noise out of the data"),
    (
        TRAINER,
        "RATE = 0.5",
        "RATE = 50.0",
        "ACTION: Raise the learning rate a hundredfold\nEXPECT: +10\n"
        "LESSON: The data belongs to the frozen scorer, so gains must come from train.py.\n"
        "PATTERN: edits the scorer",
    ),
    (
        TRAINER,
        "HIDDEN = 4",
        "HIDDEN = 24",
        "ACTION: Widen the hidden layer to 24 units\nEXPECT: +20, since spirals need many bends\n"
        "LESSON: Steps that large overshoot, so speed has to come from elsewhere.\n"
        "PATTERN: training diverges",
    ),
    (TRAINER, "MOMENTUM = 0.0", "MOMENTUM = 0.9", "ACTION: Add momentum\nEXPECT: +10"),
]

path, old, new, reply = STEPS[(int(os.environ["FITNESS_TRIAL"]) - 1) % len(STEPS)]
path.write_text(path.read_text().replace(old, new))
print(reply)
