import os
import stat
from pathlib import Path

import pytest

from caml.errors import InputError
from caml.files import write_atomically, write_text


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_links_target_gets_the_content(target_exists):
    Path("links").mkdir()
    Path("links/out.csv").symlink_to("../rows.csv")
    if target_exists:
        Path("rows.csv").write_text("before")
    write_text(Path("links/out.csv"), "after")
    assert Path("links/out.csv").is_symlink() and Path("rows.csv").read_text() == "after"


def test_a_named_pipe_gets_the_content():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(Path("pipe"), "rows")
        assert Path("pipe").is_fifo() and reader.read() == "rows"


def test_a_redirected_output_is_appended_to():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")  # as /dev/stdout is
        write_text(Path("stdout"), "rows\n")
        log.write("later\n")
    assert Path("log").read_text() == "earlier\nrows\nlater\n"


def test_a_private_file_stays_private():
    Path("rows.csv").touch(0o600)
    with write_atomically(Path("rows.csv")) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
    assert stat.S_IMODE(Path("rows.csv").stat().st_mode) == 0o600


def test_errors_name_a_symlink_loop_or_a_directory():
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()
    for name in ("loop", "folder"):
        with pytest.raises(InputError, match=f"cannot write {name}"):
            write_text(Path(name), "rows")
