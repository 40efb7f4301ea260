"""A seed's folder, with its files, its effects log and its processes."""

import io
import multiprocessing.util
import shlex
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

from support.combinations import child
from support.driver import Flow

SECRET = "shop-token-for-tests-5e1f09c7"


class Process:
    def __init__(self, world, *work):
        stem = world.folder / "streams" / str(len(world.processes))
        self._streams = [stem.with_suffix(".out"), stem.with_suffix(".err")]
        for path in self._streams:
            path.touch()
        bytecode = f"{multiprocessing.util.get_temp_dir()}/bytecode"
        arguments = (str(world.folder), world.env, list(map(str, self._streams)), bytecode, *work)
        context = multiprocessing.get_context("forkserver")
        self.child = context.Process(target=child.enter, args=arguments)
        self.ended = False
        with world.starting:
            self.child.start()
            world.processes.append(self)

    @property
    def out(self):
        return self._streams[0].read_text(encoding="utf-8")

    @property
    def err(self):
        return self._streams[1].read_text(encoding="utf-8")

    @property
    def killed(self):
        return self.child.exitcode == -signal.SIGKILL

    def wait(self):
        self.child.join(60)
        assert self.child.exitcode is not None, f"the process hangs\n{self.err}"
        self.ended = True
        assert "Traceback" not in self.err, self.err
        return self


class World:
    def __init__(self, folder, plan, model):
        self.folder, self.plan, self.model = folder, plan, model
        self.env = Flow(folder, model).env | {"SHOP_TOKEN": SECRET}
        self.processes, self.story, self.comments = [], [], ""
        self.starting = threading.Lock()
        model.world = self
        shutil.copy(Path(__file__).with_name("tools.py"), folder)
        (folder / "faults").mkdir()
        (folder / "streams").mkdir()
        (folder / "effects.log").touch()

    def tell(self, line):
        """Adds to what a failure prints."""
        self.story.append(line)

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def write_workflows(self):
        """Gives their text."""
        yaml, texts = YAML(typ="safe"), []
        yaml.sort_base_mapping_type_on_output, yaml.width = False, 200
        for name, spec in self.plan.files.items():
            yaml.dump(spec, text := io.StringIO())
            self.write(name, self.comments + text.getvalue())
            texts.append(f"# {name}\n{text.getvalue()}")
        return "\n".join(texts)

    def start(self, *words):
        words = [str(word) for word in words]
        self.tell(f"$ flow {shlex.join(words)}")
        return Process(self, child.command, words)

    def flow(self, *words):
        return self._finish(self.start(*words))

    def python(self, name, *arguments, **options):
        self.tell(f">>> flowengine.{name}(*{arguments}, **{options})")
        return self._finish(Process(self, child.function, name, arguments, options))

    def _finish(self, process):
        if process.wait().killed:
            self.after_kill()
        return process

    def after_kill(self):
        self.log("died", "-")
        self.tell("  killed")
        if all(process.ended for process in self.processes):
            self.model.drain()

    def kill(self):
        """Kills the process at work: the last one that has not been waited for."""
        with self.starting:
            for process in [process for process in self.processes if not process.ended][-1:]:
                process.child.kill()

    def close(self):
        for process in self.processes:
            process.child.kill()
            process.child.join()
            process.child.close()

    def log(self, what, word):
        """The person and the model write to the tools' log too, which gives one order of events."""
        with open(self.folder / "effects.log", "a", encoding="utf-8") as file:
            file.write(f"{what} {word}\n")

    def entries(self):
        lines = (self.folder / "effects.log").read_text(encoding="utf-8").splitlines()
        return [tuple(line.split()) for line in lines]

    def words(self, *kinds):
        return [word for what, word in self.entries() if what in kinds]

    def stored(self):
        """Every byte under `.flow`."""
        found = []
        for path in (self.folder / ".flow").rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError):
                found.append(path.read_bytes())
        return b"".join(found)
