"""The manual's transcripts are what the command prints."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import COMMAND, ROOT

PROMPT = "(shapevm) "
PAGES = [path.name for path in sorted((ROOT / "docs").glob("*.md")) if "```console\n$ shapevm" in path.read_text()]


def replay(transcript: str, folder: Path) -> Iterator[str]:
    """The lines that a terminal would show for the commands in a transcript."""
    for session in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        line, *rest = session.splitlines()
        typed = [one for one in rest if one.startswith(PROMPT)]
        # A pipe has no prompt, so a marker shows where each answer starts.
        script = "".join(f"marker_ = 0\n{one.removeprefix(PROMPT)}\n" for one in typed)
        words = [COMMAND, *shlex.split(line)[1:]]
        done = subprocess.run(
            words, input=script, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
        )
        yield f"$ {line}"
        for shown in done.stdout.splitlines():
            if not shown.startswith("marker_ "):
                yield shown
            elif " = " in shown:
                yield typed.pop(0)


def transcripts(page: str, folder: Path) -> Iterator[tuple[str, str]]:
    """Each as written and as replayed. A JSON block or a diff goes to the file that its paragraph names last."""
    (folder / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"(?:`([\w.]+\.json)`:\n\n)?```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    for name, language, text in blocks:
        if name and language == "json":
            (folder / name).write_text(text)
        elif name and language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            (folder / name).write_text((folder / name).read_text().replace(old, new))
        elif language == "console":
            yield text, "".join(f"{line}\n" for line in replay(text, folder))


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_transcripts_are_true(page: str, tmp_path: Path) -> None:
    pairs = list(transcripts(page, tmp_path))
    assert pairs and [replayed for _, replayed in pairs] == [written for written, _ in pairs]


def test_the_manual_names_every_command_of_the_repl() -> None:
    listed = subprocess.run([COMMAND, "repl"], input="help", capture_output=True, text=True, check=True).stdout
    names = re.findall(r"^([a-z-]+) ", listed.split("\n\n")[0], re.MULTILINE)
    manual = (ROOT / "docs/debugging.md").read_text()
    assert len(names) > 25 and [name for name in names if not re.search(f"`{name}[ `]", manual)] == []
