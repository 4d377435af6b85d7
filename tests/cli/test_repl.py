"""The REPL, through a pipe and through a pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import shapevm
from support import COMMAND, ROOT, assert_same, declare, op, program

ATTENTION, LOOP, INVALID = (
    ROOT / f"examples/{name}.json" for name in ("attention", "growing_loop", "invalid_broadcast")
)
CUBE = np.arange(60).reshape(3, 4, 5)
PROMPT = "(shapevm) "


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def repl(lines: str, *arguments: object, cwd: Path | None = None) -> str:
    """What the REPL writes to both streams, in order, for lines that are separated by semicolons."""
    words = [str(COMMAND), "repl", *map(str, arguments)]
    script = lines.replace("; ", "\n")
    done = subprocess.run(
        words, input=script, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def positions(output: str) -> list[str]:
    return re.findall(r"^=> (\w+:\d+)", output, re.MULTILINE)


def test_step_enters_a_call_and_next_and_finish_leave_it() -> None:
    output = repl("step 4; s; bt; up; p i; fin; n 4; n; back; back 3; restart", LOOP)
    assert positions(output) == [
        "main:0",
        "main:6",
        "next_row:0",
        "main:7",
        "main:6",
        "main:7",
        "next_row:3",
        "next_row:0",
        "main:0",
    ]
    assert "#1  main:6" in output and "i = int64[] 0" in output


def test_phase_goes_through_the_three_steps() -> None:
    output = repl("phase; si; step phase", ATTENTION)
    assert positions(output) == ["main:0", "main:0", "main:0", "main:1"]
    assert "products will be float32[1, 12, 3, 3]" in output and "[next: kernel]" in output


@pytest.mark.parametrize(
    ("where", "position", "row"),
    [
        ("7", "main:7", [1, 1]),
        ("next_row:2", "next_row:2", [1]),
        ("done", "main:10", [1, 5, 10, 10, 5, 1]),
        ("concat if length > 2", "next_row:0", [1, 2, 1]),
    ],
)
def test_a_breakpoint_stops_before_its_instruction(where: str, position: str, row: list[int]) -> None:
    output = repl(f"b {where}; c; p row; i b; delete; c", LOOP)
    assert positions(output) == ["main:0", position]
    assert f"row = int64[{len(row)}] {row}" in output and "(1 hit)" in output and "finished" in output


def test_a_breakpoint_by_name_survives_run() -> None:
    assert positions(repl("break apply_mask; c; c; run; break 0; run", ATTENTION)) == [
        "main:0",
        "main:2",
        "main:2",
        "main:0",
    ]


def test_watch_stops_after_each_change() -> None:
    output = repl("watch i; c; c; c", LOOP)
    assert re.findall(r"i = int64\[\] (\d)", output) == ["0", "1", "2"]


@pytest.mark.parametrize(("kind", "value"), [("nan", -1), ("inf", 0)])
def test_a_special_value_is_caught_even_in_the_last_instruction(kind: str, value: int) -> None:
    Path("p.json").write_text(json.dumps(program([declare("x")], [op("neg", ["x"], "z"), op("log", ["z"])])))
    output = repl(f"break {kind}; c; back; print", "p.json", f"x=[-1,-1,{-value}]")
    assert re.search(r"breakpoint 1: y holds an? \w+ at \[2\]", output)
    assert positions(output)[-1] == "main:1" and output.splitlines()[-1].startswith("z = float32[3] [1, 1, ")


@pytest.mark.parametrize("flags", [[], ["--lowered"]])
def test_set_mends_an_error_and_the_run_goes_on(flags: list[str]) -> None:
    output = repl("c; c; set other = other[:1]; set other[0, 1:] = 9; c; save out.safetensors", INVALID, *flags)
    assert output.count("error: cannot broadcast axis -2: 3 against 2") == 2
    assert load_file("out.safetensors")["y"].tolist() == [[1, 9, 9, 9], [2, 2, 9, 9], [3, 3, 3, 9]]


def test_going_back_and_forth_ends_with_the_outputs_of_a_run(isa: str) -> None:
    repl("step 3; back 2; c; back 4; step 99; save context out.npy", ATTENTION, "--isa", isa)
    assert_same(np.load("out.npy"), shapevm.load(ATTENTION, isa=isa, optimize=False).run()["context"])


def test_back_says_where_its_history_ends() -> None:
    output = repl("c; back 100000; c; save row row.npy", LOOP, "n=60", "--history-limit", "8K")
    assert "limit of 8 KiB" in output and positions(output)[-1] != "main:0"
    assert np.load("row.npy")[:3].tolist() == [1, 60, 1770]


def test_subscripts_are_numpys() -> None:
    subscripts = [
        "1",
        "-1, 2, 3",
        ":, ::-1",
        "..., 1::2",
        "1:, ..., -2",
        "5:",
        "::-2, -9:9, 3:0:-1",
        "2:1",
        "::99",
        "...",
    ]
    np.save("cube.npy", CUBE)
    repl("x = cube.npy; " + "; ".join(f"save x[{text}] {i}.npy" for i, text in enumerate(subscripts)))
    for i, text in enumerate(subscripts):
        assert_same(np.load(f"{i}.npy"), eval(f"CUBE[{text}]"), label=text)


def test_without_a_program_it_is_a_calculator() -> None:
    output = repl("broadcast_shapes([8, 1, 6], [7, 1]); s = float32[3, 1]; c = add(s, [1, 2]); shape(c); c[0]; step")
    assert "int64[3] [8, 7, 6]" in output and "int64[2] [3, 2]" in output and "c[0] = float32[2] [1, 2]" in output
    assert "'step' needs a program" in output


def test_an_instruction_can_call_a_function_of_the_program() -> None:
    assert "int64[3] [1, 2, 1]" in repl("z = call next_row([1, 1])", LOOP)


MISTAKES = {
    "stpe": "did you mean 'step'",
    "step many": "not a count",
    "print scroes": "did you mean 'scores'",
    "print weights": "no value yet",
    "print q[1]": "out of range",
    "print q[0,0,0,0,0]": "too many",
    "print q[::0]": "cannot be 0",
    "break sofmax": "did you mean 'softmax'",
    "break matmul if": "needs a condition",
    "break matmul if sqe > 1": "'sqe'",
    "delete 9": "no breakpoint",
    "set scores": "NAME = VALUE",
    "set scores = int64[2]": "must stay float32",
    "set scores[0] = [1, 2]": "cannot put",
    "scores = add(scores, [1, 2])": "cannot broadcast",
    "save scores": "needs a file",
    "save scores missing/x.npy": "cannot write",
    "list 99": "only",
    "up": "no such frame",
    "quit now": "takes nothing",
}


def test_a_mistyped_command_says_why_and_loses_nothing() -> None:
    state = "regs; bt; info breakpoints; print scores; c"
    lines = repl(f"step 2; {'; '.join(MISTAKES)}; {state}", ATTENTION).splitlines()
    errors = [line for line in lines if line.startswith("error: ")]
    for error, message in zip(errors, MISTAKES.values(), strict=True):
        assert message in error
    untouched = repl(f"step 2; {state}", ATTENTION).splitlines()[4:]
    assert lines[-len(untouched) :] == untouched


def test_looking_around() -> None:
    output = repl("step 2; dims; list; regs sc; info constants; help; help break; help gather", ATTENTION)
    assert "seq = 3" in output and re.search(r"=> +2 +masked = where", output)
    assert re.search(r"^scores +float32\[1, 12, 3, 3\]", output, re.MULTILINE) and "fill = float32[] -10000" in output
    assert "break matmul if seq > 64" in output and "gather(x, indices)" in output and "\x1b" not in output
    if len(shapevm.available_isas()) > 1:
        assert "vzeroupper" in repl("step 2; asm", ATTENTION)


def test_names_with_spaces_and_escapes_stay_text() -> None:
    Path("p.json").write_text(json.dumps(program([declare("a b[0]")], [op("neg", ["a b[0]"], "\x1b[2J")], ["\x1b[2J"])))
    output = repl('p a b[0]; p "a b[0]"[1]; list; c; regs; print', "p.json", "a b[0]=[4,5]")
    assert "[4, 5]" in output and "float32[] 5" in output and "\x1b" not in output


class Terminal:
    def __init__(self, *arguments: object) -> None:
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
        environment |= {"TERM": "xterm", "HOME": os.getcwd(), "LC_ALL": "C"}
        # With a controlling terminal, Ctrl-C becomes a signal.
        words = ["setsid", "--ctty", str(COMMAND), *map(str, arguments)]
        self.process = subprocess.Popen(words, stdin=slave, stdout=slave, stderr=slave, env=environment)
        os.close(slave)
        self.unread = b""

    def expect(self, text: str) -> str:
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 60)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def press(self, keys: str, answer: str = PROMPT) -> str:
        os.write(self.master, keys.encode())
        return self.expect(answer)

    def status(self) -> list[str]:
        """The fields of /proc/PID/stat from the third on."""
        return Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        for _ in range(6000):
            if condition():
                return
            select.select([], [], [], 0.01)
        raise AssertionError(f"nothing happened after {self.unread!r}")

    def wait_until_busy(self) -> None:
        user_ticks = int(self.status()[11])
        self.wait_until(lambda: int(self.status()[11]) > user_ticks + 5)

    def type(self, keys: str, answer: str = PROMPT) -> str:
        """The line editor misses a Ctrl-C or Ctrl-D that comes between its output and its next read."""
        self.wait_until(lambda: not termios.tcgetattr(self.master)[3] & termios.ICANON and self.status()[0] == "S")
        return self.press(keys, answer)

    def ask(self, keys: str) -> str:
        return self.type(keys, "\n" + PROMPT)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.master)


@pytest.fixture
def terminal() -> Iterator[Terminal]:
    opened = Terminal("repl", LOOP, f"n={2**62}")
    opened.expect(PROMPT)
    yield opened
    opened.close()


def test_a_terminal_has_colour_completion_history_and_repeats(terminal: Terminal) -> None:
    assert "\x1b[1;32m=> main:1" in terminal.ask("ste\t\n")
    assert "=> main:3" in terminal.ask("\n")
    assert "int64[1] [1]" in terminal.ask("pri\tro\t\n")
    assert "int64[1] [1]" in terminal.ask("\x1b[A\n")
    assert "back  backtrace  break" in terminal.type("b\t")
    assert "breakpoint 1: body" in terminal.ask("reak bod\t\n")
    terminal.ask("длина = 7\n")
    assert "int64[] 7" in terminal.ask("p дл\t\n")
    terminal.type("\x04", "\n")
    assert terminal.process.wait(60) == 0
    assert "row" in Path(".shapevm_history").read_text()


def test_ctrl_c_interrupts_the_run_or_drops_the_line(terminal: Terminal) -> None:
    terminal.ask("step\n")
    terminal.type("continue\n", "continue\r\n")
    terminal.wait_until_busy()
    assert "interrupted" in terminal.press("\x03")
    terminal.type("quit", "quit")
    terminal.ask("\x03")
    terminal.type("\x12", "bck:")
    terminal.type("\x03")
    assert "#0" in terminal.ask("bt\n")


def test_a_slow_load_shows_its_progress_and_erases_it() -> None:
    os.mkfifo("slow.json")
    opened = Terminal("check", "slow.json")
    opened.expect("reading")
    Path("slow.json").write_text(LOOP.read_text())
    assert opened.expect("slow.json: ok").endswith("\r\x1b[K")
    opened.close()


def test_dimensions_follow_a_mended_input_and_going_back() -> None:
    assert "seq = 1" in repl("set mask = [[[[true]]]]; dims", ATTENTION)
    assert "seq = 3" in repl("step; set mask = [[[[true]]]]; back; dims", ATTENTION)
