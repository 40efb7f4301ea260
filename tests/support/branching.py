"""A run with a fan-out, a loop, a sub-workflow and a sub-agent, each calling an unsafe tool.

Every call marks a word of its own, so a word that is marked twice is a repeated effect.
"""

import random

from support.standin import call, prompt, say, thinking, turn, use

WORKFLOW = """\
model: claude-sonnet-4-6
tools:
  mark: {python: kit.py:mark}
  helper: {workflow: child.yaml}
stop: {token_budget: 10000000}
steps:
  fan: {for_each: [a, b], prompt: "fan-{{ item }}", tools: [mark]}
  loop:
    repeat: {until: "{{ round == 2 }}", max: 3}
    steps:
      inner: {workflow: child.yaml, with: {word: "round-{{ round }}"}}
  boss: {prompt: boss, tools: [helper]}
  never: {when: "{{ steps.boss.output == '' }}", prompt: never}
  last: {call: mark, with: {word: last}, needs: [fan, loop, never]}
result: ["{{ steps.fan.output }}", "{{ steps.loop.output }}", "{{ steps.boss.output }}"]
"""
CHILD = """\
description: Marks a word, by way of a model.
inputs: {word: {type: string}}
prompt: "{{ inputs.word }}"
tools: {mark: {python: kit.py:mark}}
"""


def write(folder):
    (folder / "w.yaml").write_text(WORKFLOW)
    (folder / "child.yaml").write_text(CHILD)


def script(seed, slowest=0.004):
    chance = random.Random(seed)

    def answer(request):
        word, delay = prompt(request), chance.random() * slowest
        if turn(request):
            return say(f"did {word}", delay=delay)
        if word == "boss":
            return call(thinking(), use("helper", word="helped"), delay=delay)
        return call(thinking(), *(use("mark", word=f"{word}.{n}") for n in (1, 2)), delay=delay)

    return answer
