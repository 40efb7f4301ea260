"""What the tests of `flow batch` share."""

import json

from support.standin import prompt, say

ECHO = """
    inputs: {word: {type: string}}
    prompt: "{{ inputs.word }}"
    max_tokens: 50
"""
COMMAND = ("batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl")


def echo(request):
    return say(prompt(request).upper())


def prepare(flow, words, workflow=ECHO):
    flow.write(workflow)
    flow.write("".join(json.dumps({"word": word}) + "\n" for word in words), "rows.jsonl")


def out(flow, key=None):
    results = map(json.loads, (flow.folder / "out.jsonl").read_text("utf-8").splitlines())
    return [result[key] if key else result for result in results]


def asked(api):
    return sorted(map(prompt, api.requests))
