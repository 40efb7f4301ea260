"""The files that docs/python.md shows."""

import re

from support.driver import ROOT


def guide_files():
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    found = re.findall(r"^```\w+\n(# (\S+\.\w+)\n.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return {name: block for block, name in found}
