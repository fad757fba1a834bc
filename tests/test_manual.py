import os
import re
import subprocess
import sys

import pytest

from tests.projects import BNSP, CHECKOUT

PAGES = sorted([CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *CHECKOUT.glob("[ds]*/*.md")])
LINK = r"\]\((?!http)([^)#]*)#?([^)]*)\)"


def test_the_readme_leads_to_every_page():
    targets = {
        CHECKOUT / target for target, _ in re.findall(LINK, (CHECKOUT / "README.md").read_text())
    }
    assert len(PAGES) > 15
    assert set(PAGES) - targets == {CHECKOUT / "README.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    for target, heading in re.findall(LINK, page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings
            ]


@pytest.mark.service
def test_the_commands_and_code_of_the_tutorials_run(tmp_path):
    environment = os.environ | {"PATH": f"{BNSP.parent}:{os.environ['PATH']}"}
    blocks = [("sh", "bnsp demo")]
    for page in (
        "tutorial-network",
        "tutorial-voxelwise",
        "tutorial-surfaces",
        "surfaces-and-edges",
        "screen",
        "queries",
        "reports",
        "studies",
    ):
        text = (CHECKOUT / "docs" / f"{page}.md").read_text()
        found = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
        assert found, page
        blocks += found
    for language, code in blocks:
        command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        ran = subprocess.run(
            [*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (ran.returncode, "Warning" in ran.stderr) == (0, False), (code, ran.stderr)
    assert {"memory.html", "predictions.tsv", "demo-maps.png"} <= {
        p.name for p in tmp_path.iterdir()
    }
