"""The project in which the fixtures of `tests/released/` were recorded, so it cannot change."""

from support.standin import call, prompt, say, thinking, turn, use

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
    "finished.csv": "id,amount\nann,10.00\nbob,\nbob,\n",
    "unfinished.csv": "id\ncy\nbad\ndies-too\ndee\n",
}


def script(request):
    if request.get("tools") and not turn(request):
        return call(thinking(), use("check", word="fine"))
    return say(f"<{prompt(request)[-20:]}:{turn(request)}>")
