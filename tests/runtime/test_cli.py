import subprocess
import sys

import pytest

from support import refusal


def run_without(modules, *arguments):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    script += "from gofer_runtime.cli import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)


def test_help_lists_every_command_without_importing_any():
    result = run_without(["numpy"], "--help")
    assert [line.split()[0] for line in result.stdout.splitlines()[2:]] == [
        *("bench", "calibrate", "ctl", "demo", "doctor", "eval", "export", "generate"),
        *("inspect", "replay", "run", "scene", "serve", "track", "train", "twin"),
    ]


def test_a_missing_extra_gives_the_install_command():
    result = run_without(["torch"], "export", "a", "--out", "b")
    assert result.returncode == 1
    assert result.stderr == f"gofer: this needs torch: run `{sys.executable} -m pip install 'gofer[train]'`\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dmeo"], "choose from bench"),
        (["demo", "make me a sandwich"], "'make me a sandwich': try '"),
        (["demo", "--video", "clip.gif"], "must name an .mp4"),
        (["demo", "--replan-hz", "nan"], "must be from 1.0 to 10"),
        (["eval", "carry", "--task", "fly"], "walk-to"),
        (["eval", "carry", "--task", "walk-to", "--episodes", "0"], "must be from 1"),
        (["track", "absent.csv"], "absent.csv: No such file"),
        (["track", "x.csv", "--fps", "0"], "must be from 1"),
        (["inspect", "absent"], "not a motion file, a bundle, a scene or a LeRobot dataset"),
    ],
)
def test_a_mistake_is_one_line_with_the_fix(arguments, message):
    assert message in refusal(*arguments)
