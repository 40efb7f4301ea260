"""What a drawn workflow should do.

Each effect and each prompt is a word that says where it belongs, such as `r2.a.i1.b.t1.c2`: row 2,
step a, its item 1, step b in that, turn 1, call 2. So the start of a word names a scope.
"""

from dataclasses import dataclass, field

MAIN = "w.yaml"


def word_of(arguments):
    """Of a call, whatever its tool names the argument."""
    if "text" in arguments:
        return f"{arguments['text']}.g"
    (text,) = (value for name, value in arguments.items() if name != "memo")
    return text.split()[2] if "command" in arguments else text


def arguments_for(tool, word):
    if tool == "desk__shell":
        return {"command": f"echo effect {word} >> effects.log"}
    return {"task" if tool.startswith("entry_") else "word": word}


def within(word, scope):
    return not scope or f"{word}.".startswith(f"{scope}.")


@dataclass
class Limit:
    key: str
    amount: float
    scopes: list  # each has the whole amount
    setting: str | None  # its path for --set; None for a batch's
    raised: bool = False
    is_quota: bool = False

    @property
    def reason(self):
        return "quota" if self.is_quota else self.key


@dataclass
class Plan:
    rows: list
    files: dict = field(default_factory=dict)
    effects: dict = field(default_factory=dict)  # word: tool
    turns: dict = field(default_factory=dict)  # prompt: the (tool, word) calls of each reply
    order: list = field(default_factory=list)  # (earlier scope, later scope)
    tolerant: list = field(default_factory=list)  # scopes that may end early while the run goes on
    limits: list = field(default_factory=list)
    messages: list = field(default_factory=list)  # of a chat, after its prompt
    hidden: list = field(default_factory=list)  # texts that a guard keeps from every request
    has_fallback: bool = False
    tells: bool = False  # it has `on_wait`

    def asked_by_model(self, word):
        return any(word == w for turns in self.turns.values() for t in turns for _, w in t)
