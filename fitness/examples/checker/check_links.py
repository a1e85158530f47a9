"""Counts the broken links in the guide. It has false alarms, and it misses real faults."""

import re
from pathlib import Path

DOCS = Path("docs")
GUIDE = DOCS / "guide.md"


def links(text):
    return re.findall(r"\]\(([^)]+)\)", text)


def works(link):
    return (DOCS / link).is_file()


found = links(GUIDE.read_text())
broken = [link for link in found if not works(link)]
linked = {link.partition("#")[0] for link in found}
unlinked = sorted({page.name for page in DOCS.glob("*.md")} - linked - {GUIDE.name})

for link in broken:
    print(f"The link to {link} is broken.")
for page in unlinked:
    print(f"Nothing links to {page}.")
print(f"METRIC broken_links={len(broken)}")
print(f"METRIC unlinked_pages={len(unlinked)}")
