"""What a person says to a waiting run, matched to what waits."""

from dataclasses import dataclass

from flowengine.errors import Invalid
from flowengine.text import listed, one_line
from flowengine.trace.events import Decided, Verdict, Waiting, is_within

VERDICTS_OF: dict[str, tuple[Verdict, ...]] = {
    "approval": ("approve", "deny"),
    "question": ("answer",),
    "in_doubt": ("rerun", "skip"),
}
KIND_OF = {verdict: kind for kind, verdicts in VERDICTS_OF.items() for verdict in verdicts}


@dataclass(frozen=True, kw_only=True)
class Decisions:
    approve: bool = False
    deny: str | None = None
    answer: str | None = None
    rerun: bool = False
    skip: bool = False
    at: str | None = None
    all: bool = False

    def for_pending(self, pending: list[Waiting]) -> list[Decided]:
        """Raises Invalid if it is unclear what they are for."""
        given: list[tuple[Verdict, bool | str | None]] = [
            ("approve", self.approve),
            ("deny", self.deny),
            ("answer", self.answer),
            ("rerun", self.rerun),
            ("skip", self.skip),
        ]
        verdicts = {verdict: text for verdict, text in given if text not in (None, False)}
        for first, second in (("approve", "deny"), ("rerun", "skip")):
            if {first, second} <= verdicts.keys():
                raise Invalid(f"Give --{first} or --{second}, not both.")
        if self.at is not None and self.all:
            raise Invalid("Give --at or --all, not both.")
        if (self.at is not None or self.all) and not verdicts:
            raise Invalid("--at and --all go with --approve, --deny, --answer, --rerun or --skip.")
        return [
            _decided(waiting, verdict, text if isinstance(text, str) else None)
            for verdict, text in verdicts.items()
            for waiting in self._targets(verdict, pending)
        ]

    def _targets(self, verdict: Verdict, pending: list[Waiting]) -> list[Waiting]:
        kind = KIND_OF[verdict]
        of_kind = [waiting for waiting in pending if waiting.kind == kind]
        if kind == "in_doubt" and not of_kind:
            return []
        chosen = [waiting for waiting in of_kind if is_within(waiting.at, self.at or "")]
        chosen = [waiting for waiting in chosen if waiting.at == self.at] or chosen
        waits = "".join(f"\n  {describe(waiting)}" for waiting in pending)
        if not chosen:
            where = f" at `{self.at}`" if self.at else ""
            rest = f" These wait:{waits}" if pending else ""
            raise Invalid(f"Nothing{where} waits for --{verdict}.{rest}")
        among = chosen if self.at else pending
        if len(among) > 1 and not self.all and kind != "in_doubt":
            raise Invalid(
                f"Several things wait, so --{verdict} needs --at ADDRESS or --all:{waits}"
            )
        return chosen


def describe(waiting: Waiting) -> str:
    about = waiting.tool or one_line(waiting.question or "", 60)
    return f"{waiting.at}  {waiting.kind}  {about}"


def chosen_answer(text: str, choices: list[str] | None) -> str | None:
    """The answer as `choices` spells it; None if it is not among them."""
    if choices is None or text in choices:
        return text
    alike = [choice for choice in choices if choice.casefold() == text.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _decided(waiting: Waiting, verdict: Verdict, text: str | None) -> Decided:
    if verdict == "answer" and text is not None:
        given, text = text, chosen_answer(text, waiting.choices)
        if text is None:
            choices = listed(waiting.choices or ())
            raise Invalid(f"`{given}` is no answer for `{waiting.at}`. The choices are {choices}.")
    return Decided(at=waiting.at, verdict=verdict, text=text)
