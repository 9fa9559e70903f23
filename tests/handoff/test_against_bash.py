"""Generated commands run in a real bash. Whatever text a handoff then gives without a warning is on the disk."""

import random
import re
import subprocess

import pytest

from onward.handoff.working_set import GAP
from tests.handoff.test_working_set import quoted
from tests.support.reply import Call

NAMES = ["a.py", "b.py", "lib/a.py", "lib/c.txt"]
# {f} and {g} are files, {text} is a new text, {n} a line's number and {word} a word that no file has yet.
LOOKS = [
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
HEADING = re.compile(r"^=== (\S+) \((.*)\) ===$\n?", re.M)


class Agent:
    """Each of its commands gets a new shell in one directory."""

    def __init__(self, root, seed):
        self.root, self.dice, self.steps = root, random.Random(seed), []
        (root / "lib").mkdir()
        for name in NAMES:
            (root / name).write_text(self.text())

    def word(self):
        return f"word{self.dice.randrange(10**6)}"

    def text(self):
        return "".join(f"value_of_{self.word()} = {n}\n" for n in range(self.dice.randrange(4, 12)))

    def path(self):
        return self.dice.choice(["{}", "{}", "./{}", f"{self.root}/{{}}"]).format(self.dice.choice(NAMES))

    def command(self, forms):
        values = {"f": self.path(), "g": self.path(), "n": self.dice.randrange(1, 6), "word": self.word()}
        return self.dice.choice(WRAPPINGS).format(self.dice.choice(forms).format(text=self.text(), **values))

    def run(self, command):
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

    def edit(self):
        file = self.root / (name := self.path())
        if file.exists() and (text := file.read_text()).strip():
            old, new = self.dice.choice(text.strip().split("\n")), f"edited_to_{self.word()} = 0"
            if is_made := text.count(old) == 1:
                file.write_text(text.replace(old, new))
            call = Call("Edit", {"file_path": name, "old_string": old, "new_string": new})
            self.steps.append((call, "ok" if is_made else "Error: several matches"))

    def act(self):
        if (roll := self.dice.random()) < 0.15:
            self.edit()
        elif roll < 0.3:
            self.run(f"cat {self.path()}")
        else:
            self.run("\n".join(self.command(LOOKS if roll < 0.6 else WRITES) for _ in range(1 + (roll > 0.9))))


def vouched_for(text):
    _, *pieces = HEADING.split(text)
    files = zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    return [(path, copy) for path, facts, copy in files if "may have changed" not in facts]


@pytest.mark.parametrize("seed", range(25))
def test_text_that_is_given_without_a_warning_is_on_the_disk(seed, tmp_path):
    agent, checked = Agent(tmp_path, seed), 0
    agent.run("cat a.py")
    for _ in range(30):
        for path, copy in vouched_for(quoted(*agent.steps)):
            on_disk, story = (tmp_path / path).read_text(), [call.arguments for call, _ in agent.steps]
            assert all(stretch.strip("\n") in on_disk for stretch in copy.split(GAP)), (path, story[-3:])
            assert GAP in copy or copy.strip() == on_disk.strip(), (path, story[-3:])
            checked += 1
        agent.act()
    assert checked
