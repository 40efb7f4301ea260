"""Runs of a team with guards, for tests of the views."""

from support.standin import call, say, text, use

DESK = """
    prompt: Where is my order?
    start: triage
    agents:
      triage: {description: Greets., system: You greet., handoffs: [billing]}
      billing:
        description: Refunds.
        system: You refund.
        model: claude-haiku-4-5
        tools: [mark]
        handoffs: [triage]
    guards:
      input:
        - {call: screen, block_when: "{{ verdict }}", reply: Be kind.}
      output:
        - {block_when: "{{ 'SECRET' in text }}", reply: One moment.}
    tools:
      screen: {python: desk_tools.py:screen, idempotent: true}
      page: {python: desk_tools.py:page}
      mark: {python: kit.py:mark, approval: required}
    on_wait: {call: page}
"""
TOOLS = """
    def screen(text: str) -> bool:
        "Tell whether it is rude."
        return "RUDE" in text

    def page() -> str:
        "Page the staff."
        raise ValueError("the pager is off")
"""


def write_desk(flow):
    flow.write(TOOLS, "desk_tools.py")
    flow.write(DESK)


def conversation(flow):
    """A hand-off, a blocked answer, a blocked message, and a changed call. Gives its result."""
    flow.api.play(
        call(text("Over to billing."), use("transfer_to_billing")),
        say("The SECRET is out."),
        call(use("mark", word="much")),
        say("It is refunded."),
    )
    write_desk(flow)
    flow("chat", "w.yaml", stdin="RUDE words\nRefund it, please.\n", exit=4)
    return flow.json("resume", "last", "--approve", "--with", "word=less")
