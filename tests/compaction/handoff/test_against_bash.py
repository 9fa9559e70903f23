"""Generated commands run in a real bash. A handoff then quotes only what happened, and hides no later change."""

import random
import re
import subprocess

import pytest

from onward.compaction.handoff.excerpts import OMITTED_LINES
from tests.support.reply import Call
from tests.support.steps import quoted

NAMES = ["a.py", "b.py", "lib/a.py", "lib/c.txt"]
# {f} and {g} are files, {text} is a new text, {n} a line's number and {word} a word that no file has yet.
READS = [
    *("cat {f}", "cat -n {f}", "nl -ba {f}", "head -n {n} {f}", "tail -n {n} {f}", "sed -n '{n},9p' {f}"),
    *("cat {f} | head -{n}", "nl -ba {f} | sed -n '{n},9p'", "cat {f} {g}", "cat {f} | sort -r", "cat gone.py"),
    *("cat {f} 2>/dev/null", "grep -n value {f}", "tac {f}", "cat < {f}", "cd lib && cat a.py", "cat {f}; echo {word}"),
]
WRITES = [
    *("cat > {f} <<'E'\n{text}E", "cat <<'E' > {f}\n{text}E", "cat >> {f} <<'E'\n{text}E", "tee {f} <<'E'\n{text}E"),
    *("cat > {f} <<E\n{text}home = $HOME\nE", "cat > {f} <<-'E'\n\t{text}\tE", "cat > {f} > {g} <<'E'\n{text}E"),
    *("echo {word} > {f}", "echo {word} >> {f}", "> {f}", "echo {word} >| {f}", "ls gone 2> {f}", "cat {g} 1<> {f}"),
    *("sed -i {n}d {f}", "sed -i s/value/{word}/ {f}", "sed -n 'w {f}' {g}", "sed -i s/value/{word}/ *.py"),
    *("cp {g} {f}", "mv {g} {f}", "rm {f}", "cp {f} lib", "mv {f} lib/", "cp lib/* .", "sort -r -o {f} {f}"),
    *("truncate -s 40 {f}", "dd if={g} of={f} status=none", "uniq {g} {f}", "awk '{{print $1 > \"{f}\"}}' {g}"),
    *("F={f}; echo {word} > $F", "echo {f} | xargs sed -i {n}d", "find . -name a.py -exec sed -i 1d {{}} +"),
    *("echo 'sed -i 1d {f}' > run.sh; bash run.sh", "bash -c 'echo {word} > {f}'", "eval 'rm {f}'"),
    *("cd lib && cat > a.py <<'E'\n{text}E", "cd gone; cat > a.py <<'E'\n{text}E", "echo $(sed -i 1d {f})"),
]
WRAPPINGS = [
    *["{}"] * 10,
    *("if test -f gone; then\n{}\nfi", "if true; then\n{}\nfi", "(\n{}\n)", "for i in 1 2; do\n{}\ndone"),
    *("true || {}", "false && {}", "true && {}", "exit 0\n{}", "set -e; false\n{}", "f() {{\n{}\n}}", "cd lib\n{}"),
    *("{}\nfalse", "mkdir -p lib && {}", "set -C; {}", "# {}"),
]
HEADING = re.compile(r"^=== @(\d+) .*\n?", re.M)


class Agent:
    """Each of its commands gets a new shell in one directory."""

    def __init__(self, root, seed):
        self.root = root
        self.rng = random.Random(seed)
        self.steps = []
        self.changes = []  # for each step, the base names of the files that it changed
        (root / "lib").mkdir()
        for name in NAMES:
            (root / name).write_text(self.text())

    def word(self):
        return f"word{self.rng.randrange(10**6)}"

    def text(self):
        return "".join(f"value_of_{self.word()} = {n}\n" for n in range(self.rng.randrange(4, 12)))

    def path(self):
        return self.rng.choice(["{}", "{}", "./{}", f"{self.root}/{{}}"]).format(self.rng.choice(NAMES))

    def command(self, forms):
        values = {"f": self.path(), "g": self.path(), "n": self.rng.randrange(1, 6), "word": self.word()}
        return self.rng.choice(WRAPPINGS).format(self.rng.choice(forms).format(text=self.text(), **values))

    def disk(self):
        return {(path, path.read_text()) for path in self.root.rglob("*") if path.is_file()}

    def run(self, command):
        before = self.disk()
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        status = f"Exit code {done.returncode}\n" if done.returncode else ""
        self.steps.append((Call("Bash", {"command": command}), status + done.stdout))
        self.changes.append({path.name for path, _ in before ^ self.disk()})

    def edit(self):
        file = self.root / (name := self.path())
        if file.exists() and (text := file.read_text()).strip():
            old = self.rng.choice(text.strip().split("\n"))
            new = f"edited_to_{self.word()} = 0"
            if is_made := text.count(old) == 1:
                file.write_text(text.replace(old, new))
            call = Call("Edit", {"file_path": name, "old_string": old, "new_string": new})
            self.steps.append((call, "ok" if is_made else "Error: several matches"))
            self.changes.append({file.name} if is_made else set())

    def act(self):
        if (roll := self.rng.random()) < 0.15:
            self.edit()
        elif roll < 0.3:
            self.run(f"cat {self.path()}")
        else:
            self.run("\n".join(self.command(READS if roll < 0.6 else WRITES) for _ in range(1 + (roll > 0.9))))


def excerpts_by_step(text):
    _, *pieces = HEADING.split(text)
    return {(int(number) - 3) // 2: body for number, body in zip(pieces[::2], pieces[1::2], strict=True)}


def sent_by(call):
    return "\n".join(call.arguments.values())


@pytest.mark.parametrize("seed", range(25))
def test_an_excerpt_is_verbatim_and_comes_with_every_later_change_that_named_its_file(seed, tmp_path):
    agent = Agent(tmp_path, seed)
    checked = 0
    agent.run("cat a.py")
    for _ in range(30):
        shown = excerpts_by_step(quoted(*agent.steps, limit=agent.rng.choice([150, 400, 5000])))
        for step, body in shown.items():
            call, result = agent.steps[step]
            own_lines = (
                line
                for line in body.splitlines()
                if not line.startswith(OMITTED_LINES) and not re.fullmatch(r"\[\w+\]", line)
            )
            assert all(line in f"{sent_by(call)}\n{result}" for line in own_lines), body
            for later in range(step + 1, len(agent.steps)):
                later_text = sent_by(agent.steps[later][0])
                named = {name for name in agent.changes[later] if name in later_text and name in sent_by(call)}
                assert not named or later in shown, (call, agent.steps[later])
            checked += 1
        agent.act()
    assert checked


@pytest.mark.parametrize("seed", range(10))
def test_a_file_that_was_just_read_is_quoted_as_it_is_on_the_disk(seed, tmp_path):
    agent = Agent(tmp_path, seed)
    for _ in range(10):
        agent.act()
    (tmp_path / "a.py").write_text(text := agent.text())
    agent.run("cat a.py")
    assert excerpts_by_step(quoted(*agent.steps))[len(agent.steps) - 1] == text.strip()
