"""The files and commands that the guides show."""

import re

from support.driver import ROOT


def guide_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def guide_files(page="python.md"):
    """The blocks whose first line is a comment with a file's name, by that name."""
    named = (
        re.match(r"# (\S+\.\w+)\n.*", block, re.DOTALL) for block in guide_blocks(page, r"\w+")
    )
    return {found[1]: found[0] for found in named if found}
