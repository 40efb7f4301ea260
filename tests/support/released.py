"""The project in which the fixtures of `tests/released/` were recorded, so it may only grow."""

from support.standin import Error, call, prompt, say, thinking, turn, use, words

FILES = {
    "shop.py": '''
        import os
        from pathlib import Path

        LOG = Path(__file__).with_name("effects.txt")


        def pay(word: str) -> str:
            """Write a word to the log. `dies` then ends the process, the first time."""
            is_new = word not in (LOG.read_text().split() if LOG.exists() else [])
            with LOG.open("a") as log:
                print(word, file=log)
            if word.startswith("dies") and is_new:
                os._exit(9)
            return f"paid {word}"


        def check(word: str) -> str:
            """Fail on several lines for `bad`, until there is a file named `fixed`."""
            if word == "bad" and not LOG.with_name("fixed").exists():
                raise ValueError("first line\\nsecond line")
            return word
    ''',
    "note.txt": "A note.\n",
    "chat.yaml": """
        prompt: first
        attach: [note.txt]
        tools: {check: {python: "shop.py:check"}}
    """,
    "order.yaml": """
        tools:
          check: {python: "shop.py:check", idempotent: true}
          log: {python: "shop.py:pay"}
          pay: {python: "shop.py:pay", approval: required}
        steps:
          stock: {call: check, with: {word: bad}, retry: 1, on_error: continue}
          why: {prompt: "{{ steps.stock.error }}"}
          logged: {call: log, with: {word: "length{{ steps.stock.error | length }}"}}
          colour: {ask: "Which colour?", choices: [red, blue]}
          paid: {call: pay, with: {word: "{{ steps.colour.output }}"}}
          last: {prompt: "{{ steps.paid.output }}"}
    """,
    "pay.yaml": """
        inputs: {id: {type: string}, amount: {type: number, default: 1}}
        tools:
          pay: {python: "shop.py:pay"}
          check: {python: "shop.py:check"}
        steps:
          paid: {call: pay, with: {word: "{{ inputs.id }}"}}
          checked: {needs: [paid], call: check, with: {word: "{{ inputs.id }}"}}
          receipt: {prompt: "{{ steps.checked.output }} {{ inputs.amount }}", max_tokens: 100}
    """,
    "desk.yaml": """
        prompt: desk
        start: front
        agents:
          front:
            description: Greets.
            model: [claude-opus-4-6, claude-sonnet-4-6]
            system: Greet.
            handoffs: [back]
          back: {description: Pays., system: Pay., tools: [check, pay], context: {limit: 3000}}
        guards: {input: [{block_when: "{{ text == 'rude' }}", reply: Be kind.}]}
        on_wait: {call: check, with: {word: waits}}
        tools:
          check: {python: "shop.py:check", idempotent: true}
          pay: {python: "shop.py:pay", approval: required}
    """,
    "finished.csv": "id,amount\nann,10.00\nbob,\nbob,\n",
    "unfinished.csv": "id\ncy\nbad\ndies-too\ndee\n",
}


def desk_script(request):
    """A fallback, a hand-off, calls until the context is full, a summary, and a payment."""
    if request["model"] == "claude-opus-4-6":
        return Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
    if "Greet." in words(request["system"]):
        return call(use(request["tools"][0]["name"]))
    if "summary alone" in words(request["messages"][-1]["content"]):
        return say("All checked.")
    if "All checked." not in prompt(request):
        return call(thinking(), use("check", word="long " * 250))
    return say("Paid.") if turn(request) else call(use("pay", word="desk"))


def script(request):
    if request.get("tools") and not turn(request):
        return call(thinking(), use("check", word="fine"))
    return say(f"<{prompt(request)[-20:]}:{turn(request)}>")
