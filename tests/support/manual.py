"""The manual's examples, for tests to run as written."""

import re

from tests.support.cluster import ROOT


def code_blocks(language, *pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
