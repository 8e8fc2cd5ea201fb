"""The manual's blocks marked as quick, run in order on files such as they describe."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from glyphs import draw_glyph, write_classes
from tickets import make_tickets

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = re.compile(r"<!-- quick -->\n```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if QUICK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
@pytest.mark.slow
def test_quick_examples_run(cli, page, tmp_path):
    write_classes(tmp_path / "photos", {"cat": 0, "dog": 1})
    write_classes(tmp_path / "more_photos", {"bird": 2})
    (tmp_path / "unlabelled").mkdir()
    draw_glyph(0, 99).save("unlabelled/a.png")
    np.savez("table.npz", x=np.eye(2).repeat(5, 0), y=np.arange(2).repeat(5))
    for day in ("monday", "tuesday"):
        Path(f"{day}.csv").write_text("id,km,by,late\n" + "1,3,van,no\n2,90,bike,yes\n" * 9)
    make_tickets().to_csv("tickets.csv", index=False)
    Path("examples").symlink_to(ROOT / "examples")
    for language, block in QUICK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(block, {})
            continue
        for line in block.splitlines():
            _, _, module, *arguments = shlex.split(line, comments=True)
            in_process = ["hydra/launcher=basic"] * ("-m" in arguments)
            cli.succeed(module.removeprefix("src."), *arguments, *in_process)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_presets_exist(page):
    text = page.read_text("utf-8")
    links = [page.parent / link for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    presets = {path.stem for path in ROOT.glob("conf/**/experiment/*.yaml")}
    assert set(re.findall(r"experiment=(\w+)", text)) <= presets
    assert [path for path in links if not path.exists()] == []
