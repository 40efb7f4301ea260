"""Draws a workflow. To add a feature, write a function and list it in KINDS, OPTIONS or MISTAKES.

A kind returns a step's keys. An option adds keys to a step of any kind, and returns the place of
what is inside. Both note in the plan what they expect, for each of `place.words`.
"""

import itertools
import string
from dataclasses import dataclass, replace

from support.combinations.plan import MAIN, Limit, Plan, arguments_for

PRICES = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
MODEL = "claude-sonnet-4-6"
SPARE, SPARE_PRICES = "claude-haiku-4-5", {name: 1.5 * price for name, price in PRICES.items()}
MAX_TOKENS = 120
TOOLS = {
    "note": {"python": "tools.py:act"},
    "pay": {"python": "tools.py:act", "approval": "required"},
    "look": {"python": "tools.py:act", "idempotent": True},
    "peek": {"python": "tools.py:reveal", "idempotent": True},
    "desk__shell": {"workspace": {"path": ".", "write": True, "shell": True, "sandbox": "none"}},
}
UNSAFE = ("note", "pay", "desk__shell")
MAX_WORDS = 4  # The times that one step runs, over all rows, items and rounds.


@dataclass(frozen=True)
class Place:
    """Where a step stands. `template` renders to one of `words` each time that it runs."""

    words: list
    template: str = "{{ inputs.word }}"
    file: str = MAIN
    keys: str = ""  # its path in the file, for --set
    depth: int = 0

    def inside(self, parts, template=None):
        words = [f"{word}.{part}" for word in self.words for part in parts]
        return replace(self, words=words, template=f"{self.template}.{template or parts[0]}")


class Draw:
    def __init__(self, chance, rows):
        self.chance, self.plan = chance, Plan(rows)
        letters = string.ascii_lowercase
        self.heirs = []  # the entries to which a single agent hands off, with their files
        self.names = (f"{letter}{n or ''}" for n in itertools.count() for letter in letters)

    def maybe(self, odds):
        return self.chance.random() < odds

    def file(self, name, words, depth):
        """Starts a file, and gives the place of its top level."""
        self.plan.files[name] = {
            "description": "Does its part.",
            "model": MODEL,
            "prices": {MODEL: dict(PRICES)},
            "inputs": {"word": {"type": "string"}, "amount": {"type": "number", "default": 2}},
            "secrets": ["SHOP_TOKEN"],
            "tools": {},
        }
        return Place(words, file=name, depth=depth)

    def tool(self, place):
        name = self.chance.choices(list(TOOLS), [5, 1.5, 1.5, 1, 1])[0]
        self.plan.files[place.file]["tools"][name.partition("__")[0]] = dict(TOOLS[name])
        return name

    def limit(self, spec, place, key, amount):
        spec.setdefault("stop", {})[key] = amount
        file = f"{place.file}:" * (place.file != MAIN)
        self.plan.limits.append(Limit(key, amount, place.words, f"{file}{place.keys}stop.{key}"))

    def budget(self):
        tokens = self.chance.randint(200, 3000)
        return self.chance.choice([("token_budget", tokens), ("cost_budget", tokens * 5 / 1e6)])

    def in_order(self, place, earlier, later):
        self.plan.order += [(f"{word}.{earlier}", f"{word}.{later}") for word in place.words]

    def step(self, place):
        kinds = [kind for kind, (_, deepest) in KINDS.items() if place.depth <= deepest]
        kind = self.chance.choices(kinds, [KINDS[kind][0] for kind in kinds])[0]
        spec = {}
        for option, odds in OPTIONS.items():
            if self.maybe(odds):
                place = option(self, place, spec) or place
        if kind not in (call, ask) and self.maybe(0.2):
            self.limit(spec, place, *self.budget())
        keys = kind(self, replace(place, depth=place.depth + 1))
        if stop := spec.get("stop", {}) | keys.get("stop", {}):
            keys["stop"] = stop
        return spec | keys

    def graph(self, place):
        steps, before = {}, {}
        for _ in range(self.chance.randint(*((1, 2) if place.depth else (2, 3)))):
            name = next(self.names)
            needs = [other for other in steps if self.maybe(0.5)]
            before[name] = sorted({*needs, *(n for other in needs for n in before[other])})
            for other in before[name]:
                self.in_order(place, other, name)
            inner = replace(place.inside([name]), keys=f"{place.keys}steps.{name}.")
            steps[name] = self.step(inner) | ({"needs": needs} if needs else {})
        result = {name: f"{{{{ steps.{name}.output | default('none') }}}}" for name in steps}
        return {"steps": steps, "result": result}

    def conversation(self, place):
        """Plans the replies to the prompts `place.words`, and gives the tools that they call."""
        turns = []
        for turn in range(1, self.chance.choice([1, 1, 2]) + 1):
            calls = []
            for number in range(1, self.chance.choice([1, 2, 2, 3]) + 1):
                part = f"t{turn}.c{number}"
                inner = place.inside([part])
                if place.depth < 2 and self.maybe(0.15):
                    kind = self.chance.choice([sub_agent, named_agent])
                    calls.append((kind(self, inner), part))
                else:
                    calls.append((self.tool(place), part))
                    self.plan.effects |= dict.fromkeys(inner.words, calls[-1][0])
            for first, last in itertools.combinations(range(len(calls)), 2):
                if any(tool in UNSAFE for tool, _ in calls[first : last + 1]):
                    self.in_order(place, calls[first][1], calls[last][1])
            if turns:
                self.in_order(place, f"t{turn - 1}", f"t{turn}")
            turns.append(calls)
        for word in place.words:
            self.plan.turns[word] = [[(t, f"{word}.{part}") for t, part in c] for c in turns]
        return sorted({tool for calls in turns for tool, _ in calls})


def call(draw, place):
    tool = draw.tool(place)
    draw.plan.effects |= dict.fromkeys(place.words, tool)
    return {"call": tool, "with": arguments_for(tool, place.template)}


def agent(draw, place):
    spec = {"prompt": place.template, "max_tokens": MAX_TOKENS, "tools": draw.conversation(place)}
    if draw.maybe(0.2):
        draw.limit(spec, place, "max_turns", draw.chance.randint(1, 2))
    if draw.maybe(0.2):
        spec.setdefault("stop", {})["on_limit"] = "wrap_up"
    if draw.maybe(0.25):
        guard(draw, place, spec)
    if draw.maybe(0.25):
        hand_off(draw, place, spec)
    return spec


def guard(draw, place, spec):
    screen = {"python": "tools.py:screen", "idempotent": True}
    draw.plan.files[place.file]["tools"]["screen"] = screen
    spec["guards"] = {
        "input": [{"call": "screen", "block_when": "{{ verdict }}", "reply": "Be kind."}],
        "output": [{"block_when": "{{ text[-3:] in ('.m2', '.i2') }}", "reply": "One moment."}],
    }
    note_guarded(draw, place)


def note_guarded(draw, place):
    draw.plan.effects |= {f"{word}.g": "screen" for word in place.words}
    draw.plan.order += [(f"{word}.g", f"{word}.t1") for word in place.words]


def hand_off(draw, place, spec):
    """The model hands off as soon as it can, so the next agent does the work."""
    name = f"heir_{next(draw.names)}"
    heir = {"description": "Does the work.", "max_tokens": MAX_TOKENS, "tools": spec["tools"]}
    draw.plan.files[place.file].setdefault("agents", {})[name] = heir
    spec["handoffs"], spec["tools"] = [name], []


def ask(draw, place):
    return {"ask": f"Go on with {place.template}?", "choices": ["yes", "no"]}


def group(draw, place):
    return draw.graph(place)


def loop(draw, place):
    if "round" in place.template or len(place.words) * 2 > MAX_WORDS:
        return group(draw, place)
    draw.in_order(place, "n1", "n2")
    repeat = {"until": "{{ round == 2 }}", "max": 3}
    return {"repeat": repeat} | draw.graph(place.inside(["n1", "n2"], "n{{ round }}"))


def sub_workflow(draw, place):
    name = f"flow_{next(draw.names)}.yaml"
    top = draw.file(name, place.words, place.depth)
    draw.plan.files[name] |= draw.graph(top)
    return {"workflow": name, "with": {"word": place.template}}


def sub_agent(draw, place):
    """Binds a workflow of one agent as a tool, and gives the tool's name."""
    name = f"agent_{next(draw.names)}"
    single_agent(draw, draw.file(f"{name}.yaml", place.words, depth=2))
    draw.plan.files[place.file]["tools"][name] = {"workflow": f"{name}.yaml"}
    draw.plan.tolerant += place.words  # Its failure is an error result for the caller.
    return name


def named_agent(draw, place):
    """Binds an entry of `agents` as a tool, and gives the tool's name."""
    name, file = f"entry_{next(draw.names)}", draw.plan.files[place.file]
    spec = agent(draw, replace(place, keys=f"agents.{name}.", depth=2))
    del spec["prompt"]
    spec["stop"] = {"max_turns": 20} | spec.get("stop", {})  # Else the file's would hold.
    file.setdefault("agents", {})[name] = spec | {"description": "Does a part of the work."}
    file["tools"][name] = {"agent": name}
    draw.plan.tolerant += place.words
    return name


def single_agent(draw, place):
    spec = agent(draw, place)
    del spec["tools"]
    spec["prompt"] = [spec["prompt"]]
    draw.heirs += [(draw.plan.files[place.file], name) for name in spec.get("handoffs", ())]
    draw.plan.files[place.file] |= spec


def chat(draw, top):
    (row,) = top.words
    messages = [f"m{number}" for number in range(1, draw.chance.randint(2, 3) + 1)]
    single_agent(draw, top.inside(messages[:1]))
    for message in messages[1:]:
        draw.conversation(top.inside([message]))
        draw.plan.messages.append(f"{row}.{message}")
    if "guards" in draw.plan.files[MAIN]:
        note_guarded(draw, top.inside(messages[1:]))
        draw.plan.messages.insert(draw.chance.randint(0, 1), "rude")
        draw.plan.hidden += ['"rude"', f'"done with {row}.m2"']
    for earlier, later in itertools.pairwise(messages):
        draw.in_order(top, earlier, later)
    for limit in draw.plan.limits:
        if limit.setting == "stop.max_turns":
            limit.scopes = [f"{row}.{message}" for message in messages]


def when(draw, place, spec):
    row, holds = draw.plan.rows[0], draw.maybe(0.6)
    spec["when"] = f"{{{{ '{row}' {'in' if holds else 'not in'} inputs.word }}}}"
    return replace(place, words=[word for word in place.words if (row in word) == holds])


def for_each(draw, place, spec):
    if len(place.words) * 2 > MAX_WORDS:
        return None
    item = f"item_{next(draw.names)}"
    spec |= {"for_each": ["i1", "i2"], "as": item, "concurrency": draw.chance.choice([1, 8])}
    return place.inside(spec["for_each"], f"{{{{ {item} }}}}")


def retry(draw, place, spec):
    spec["retry"] = 1


def go_on_after_error(draw, place, spec):
    spec["on_error"] = "continue"
    draw.plan.tolerant += place.words


#: Each kind's weight, and the greatest depth at which it is drawn.
KINDS = {
    call: (4, 9),
    agent: (4, 9),
    ask: (0.7, 9),
    group: (1, 1),
    loop: (1, 0),
    sub_workflow: (1, 1),
}
#: Each option's odds. They apply in this order, since those after `for_each` hold for each item.
OPTIONS = {when: 0.12, for_each: 0.2, retry: 0.25, go_on_after_error: 0.2}
#: Last steps for which the whole file must be refused.
MISTAKES = [
    {"set": "{{ steps.nowhere.output }}"},
    {"set": "{{ inputs.wrod }}"},
    {"set": "{{ inputs.word | shout }}"},
    {"set": "{{ inputs.word | truncate(lenght=3) }}"},
    {"call": "nothing"},
    {"prompt": "Hello", "max_tokns": 5},
    {"workflow": "missing.yaml"},
]


def quota(draw, is_for_each_row):
    (key, amount), name = draw.budget(), "each" if is_for_each_row else "all"
    spec = {"per": "month", key: amount} | ({"by": "{{ inputs.word }}"} if is_for_each_row else {})
    draw.plan.files[MAIN].setdefault("quotas", {})[name] = spec
    scopes = draw.plan.rows if is_for_each_row else [""]
    draw.plan.limits.append(Limit(key, amount, scopes, f"quotas.{name}.{key}", is_quota=True))


def on_wait(draw):
    main, draw.plan.tells = draw.plan.files[MAIN], True
    main["tools"]["tell"] = {"python": "tools.py:tell"}
    main["on_wait"] = {"call": "tell", "with": {"run": "{{ run }}", "pending": "{{ pending }}"}}


def library(draw):
    """All files take their models from it, with a fallback, and the main one some tools."""
    tools, draw.plan.has_fallback = draw.plan.files[MAIN]["tools"], True
    for spec in draw.plan.files.values():
        spec |= {"import": [{"file": "lib.yaml", "only": ["both"]}], "model": "both"}
    draw.plan.files[MAIN]["import"] = ["lib.yaml"]
    draw.plan.files["lib.yaml"] = {
        "models": {"both": [MODEL, SPARE]},
        "prices": {SPARE: SPARE_PRICES},
        "tools": {name: tools.pop(name) for name in ("note", "pay", "peek") if name in tools},
    }


def draw_plan(chance, is_batch):
    draw = Draw(chance, ["r1", "r2", "r3"] if is_batch else ["r1"])
    top = draw.file(MAIN, draw.plan.rows, depth=0)
    main = draw.plan.files[MAIN]
    if draw.maybe(0.75):
        main |= draw.graph(top)
    elif is_batch or draw.maybe(0.3):
        single_agent(draw, top)
    else:
        chat(draw, top)
    if draw.maybe(0.4):
        draw.limit(main, top, *draw.budget())
    if draw.maybe(0.15):
        main.setdefault("stop", {})["on_limit"] = "wrap_up"
    if is_batch and draw.maybe(0.6):
        draw.plan.limits.append(Limit(*draw.budget(), scopes=[""], setting=None))
    for is_for_each_row in (False, True):
        if draw.maybe(0.2):
            quota(draw, is_for_each_row)
    for file, name in draw.heirs:
        tools = (tool for tool in file["tools"] if tool != "screen")
        file["agents"][name]["tools"] = list(tools)
    for feature, odds in ((on_wait, 0.3), (library, 0.35)):
        if draw.maybe(odds):
            feature(draw)
    return draw.plan
