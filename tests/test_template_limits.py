"""The arguments of a template's calls, and the limits of one rendering."""

import json

import pytest

import flowengine

SIZE = "limit of 50,000,000 characters"
DIGITS = "limit of 4,300 digits"
WORK = "limit of 500,000,000 operations"
RESULT = "'{{ steps.a.output }}'"


def workflow(template):
    return f"inputs: {{x: {{default: ''}}}}\nsteps:\n  a:\n    set: {json.dumps(template)}\n"


def run(here, template, x=""):
    here.write(workflow(template) + f"result: {RESULT}")
    return flowengine.run("w.yaml", {"x": x})


def repeated(start, statement, times=80):
    loop = f"{{% for i in range({times}) %}}{statement}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}"


def test_a_misspelt_argument_is_reported_with_its_line_before_any_call(flow):
    message = flow.refuses("""
        steps:
          draft: {prompt: Write}
          short: {set: "{{ steps.draft.output | wordwrap(widht=30) }}"}
    """)
    assert "w.yaml:4:50: error: `wordwrap` has no argument `widht`" in message
    assert "did you mean `width`?" in message


@pytest.mark.parametrize(
    ("template", "error"),
    [
        ("{{ 'a' | upper(1) }}", "`upper` takes no arguments, but gets 1"),
        ("{{ 'a' | replace('a') }}", "`replace` needs the argument `new`"),
        ("{{ 'a' | center(3, width=4) }}", "`center` gets `width` twice"),
        ("{{ [1] | join(separator=',') }}", "`join` has no argument `separator`"),
        ("{{ [1] | tojson(indnet=2) }}", "did you mean `indent`?"),
        ("{{ [1] | slice }}", "`slice` needs the argument `slices`"),
        ("{{ '%s' | format(1, a=2) }}", "but not both"),
        ("{{ ['a'] | map('truncate', lenght=3) }}", "did you mean `length`?"),
        ("{{ [['a']] | map('map', 'trim', char='a') }}", "did you mean `chars`?"),
        ("{{ [{'a': 1}] | map(atribute='a') }}", "did you mean `attribute`?"),
        ("{{ [1] | map }}", "`map` needs the argument `attribute`"),
        ("{{ [1] | select('divisibleby') }}", "`divisibleby` needs the argument `num`"),
        ("{{ [{'a': 1}] | rejectattr('a', 'eq', 1, 2) }}", "`eq` takes at most 1 argument"),
        ("{{ [{'a': 1}] | selectattr(attribute='a') }}", "has no argument `attribute`"),
        ("{{ 4 is divisibleby(nun=2) }}", "did you mean `num`?"),
        ("{{ range() }}", "`range` needs"),
        ("{{ range(1, 2, 3, 4) }}", "`range` takes at most 3 arguments"),
        ("{{ range(1, stop=3) }}", "give its arguments without names"),
        ("{% set v | indent(widht=2) %}a{% endset %}", "did you mean `width`?"),
    ],
)
def test_arguments_that_cannot_bind_are_an_error(flow, template, error):
    assert error in flow.refuses(workflow(template))


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ 'abc def ghi' | truncate(length=7, leeway=0, end='') }}", "abc"),
        ("{{ 'aa' | replace(*['a', 'b']) }}", "bb"),
        ("{{ 'aa' | replace('a', **{'new': 'c'}) }}", "cc"),
        ("{{ '%(text)s %(n)03d%%' | format(text='a', n=7) }}", "a 007%"),
        ("{{ '%*d|%.99999999s' % (3, 1, 'ab') }}", "  1|ab"),
        ("{{ [{'a': 1}, {}] | map(attribute='a', default=0) }}", [1, 0]),
        ("{{ [1, 2, 3, 4] | select('divisibleby', num=2) | slice(slices=2) }}", [[2], [4]]),
        ("{{ [0, 1] | select | batch(10 ** 9) }}", [[1]]),
        ("{{ [[1], [2]] | sum(start=[]) | join(d='-') }}", "1-2"),
        ("{{ range(6, 0, -2) }}", [6, 4, 2]),
        ("{{ ('{}' | from_json).a | items }}", []),
        ("{{ [1 < 2 < 3, 2 not in [1], 404 in {'404': 1}, 'ab'[::-1]] }}", [True] * 3 + ["ba"]),
        ("{% set v | upper %}a{{ 1 }}{% endset %}{{ v }}", "A1"),
        ("{% for a, b in [(1, 2)] %}{{ loop.cycle(a, b) }}{% endfor %}", "1"),
        ("{{ ('a' * 25000000 + 'b' * 25000000) | length }}", 50_000_000),
        ("{{ (10 ** 4299) | string | length }}", 4300),
    ],
)
def test_a_valid_template_gives_its_value(here, template, value):
    result = run(here, template)
    assert (result.error, result.output) == (None, value)


SHARED = repeated("['x']", "{% set n.v = [n.v, n.v] %}")


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        (repeated("'x'", "{% set n.v = n.v + n.v %}"), SIZE),
        (repeated("'x'", "{% set n.v = n.v ~ n.v %}"), SIZE),
        (repeated("'x'", "{% set n.v %}{{ n.v }}{{ n.v }}{% endset %}"), SIZE),
        ("{% set v %}" + repeated(0, "{{ 'x' * 1000000 }}", 9999) + "{% endset %}", SIZE),
        (SHARED + "{{ n.v }}", SIZE),
        (SHARED + "{{ n.v | tojson }}", SIZE),
        (SHARED + "{{ '%s' % n }}", SIZE),
        ("{{ ['x' * 1000000] * 51 }}", SIZE),
        ("{{ 'x' | center(10 ** 12) }}", SIZE),
        ("{{ ('x\\n' * 99999) | indent(10 ** 7) }}", SIZE),
        ("{{ ('x ' * 99999) | wordwrap(1, wrapstring='-' * 999999) }}", SIZE),
        ("{{ ('x' * 999999) | replace('x', 'y' * 999999) }}", SIZE),
        ("{{ '%999999999999d' % 1 }}", SIZE),
        ("{{ '%*d' | format(10 ** 12, 1) }}", SIZE),
        ("{{ ('%(a)s' * 99999) | format(a='x' * 999999) }}", SIZE),
        ("{{ [1] | batch(10 ** 12, 0) }}", SIZE),
        ("{{ [1] | slice(10 ** 12) }}", SIZE),
        ("{{ range(99999) | join('x' * 999999) }}", SIZE),
        ("{{ [1] | tojson(indent=10 ** 12) }}", SIZE),
        ("{{ ([[0] * 6000000] * 99999) | sum(start=[]) }}", SIZE),
        ("{{ range(99999) | map('center', 9999999) | length }}", SIZE),
        (repeated(3, "{% set n.v = n.v * n.v %}"), DIGITS),
        ("{{ 7 ** (10 ** 400) }}", DIGITS),
        ("{{ 1.5 | round(10 ** 12, 'floor') }}", DIGITS),
        ("{{ ('f' * 9999) | int(base=16) }}", DIGITS),
        (SHARED + "{{ n.v == n.v[::-1] }}", WORK),
        (repeated("'x' * 9999999", "{{ 'y' in n.v }}", 99999), WORK),
        (repeated("[]", "{% set n.v = n.v + ['x' * 999999] %}", 99999), WORK),
        ("{{ ('x' * 9999999) | wordwrap(2) }}", WORK),
    ],
)
def test_a_template_that_exceeds_a_limit_fails_and_names_it(here, template, limit):
    result = run(here, template)
    assert result.status == "failed" and limit in result.error


@pytest.mark.slow
def test_a_large_text_and_a_long_loop_fit(here):
    text = "some words\n" * 1_000_000
    template = "{{ inputs.x | upper | replace('O', '00') | indent(1) | trim | length }}"
    assert run(here, template, text).output == 13_999_998
    total = repeated(0, "{% if i is odd %}{% set n.v = n.v + i %}{% endif %}", 100_000)
    assert run(here, total + "{{ n.v }}").output == "2500000000"


def test_each_rendering_has_its_own_limit_and_a_replay_agrees(flow):
    def searches(times):
        return json.dumps(repeated("'x' * 4000000", "{% set found = 'x' in n.v %}", times) + "ok")

    steps = f"steps: {{a: {{set: {searches(300)}}}, b: {{set: {searches(300)}}}}}"
    assert flow.run(steps)["status"] == "completed"
    assert WORK in flow.run(f"steps: {{a: {{set: {searches(600)}}}}}", exit=1)["error"]
    assert WORK in flow("replay", "last", exit=1).stderr
