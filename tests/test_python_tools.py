"""Python functions as people write them, and the values that they return."""

import json

import pytest
from support.standin import use
from support.tooling import agent, one_turn

ABOUT = "description: Does what the test needs."


def bound(*names, file="t.py"):
    return agent(
        "\n".join(f"{n.replace('.', '_')}: {{python: '{file}:{n}', {ABOUT}}}" for n in names)
    )


def called(flow, source, *uses):
    flow.write(source, "t.py")
    return one_turn(flow, bound(*dict.fromkeys(found["name"] for found in uses)), *uses)


def offered(flow):
    return {tool["name"]: tool for tool in flow.api.requests[0]["tools"]}


def parameters(flow):
    return {name: list(t["input_schema"]["properties"]) for name, t in offered(flow).items()}


def test_what_a_partial_binds_is_hidden_and_fixed(flow):
    source = '''
        import functools, threading
        def find(lock: "NoSuchType", text: str, key: str = "", **more):
            """Find the orders that mention a text."""
            return [text, key == "hidden-key", sorted(more)]
        inner = functools.partial(find, threading.Lock(), region="hidden-region")
        inner.note = "An attribute keeps Python from flattening the two."
        nested = functools.partial(inner, key="hidden-key")
        named = functools.update_wrapper(functools.partial(find, 1, key="hidden-key"), find)
    '''
    flow.write(source, "t.py")
    workflow = agent("nested: {python: 't.py:nested'}\nnamed: {python: 't.py:named'}")
    overrides = [use("nested", text="a", **{name: "x"}) for name in ("key", "region", "lock")]
    nested, named, *refused = one_turn(
        flow, workflow, use("nested", text="a"), use("named", text="b"), *overrides
    )
    assert (nested.text, named.text) == ('["a", true, ["region"]]', '["b", true, []]')
    assert all(result.failed and "is no parameter" in result.text for result in refused)
    assert parameters(flow) == {"nested": ["text"], "named": ["text"]}
    assert offered(flow)["nested"]["description"] == "Find the orders that mention a text."
    assert b"hidden-" not in flow.stored()


def test_decorators_methods_and_generators(flow):
    source = """
        import functools
        def passing(f):
            return functools.wraps(f)(lambda *args, **kwargs: f(*args, **kwargs))
        def by_position(f):
            return functools.wraps(f)(lambda *args: f(*args))
        def giving_one(f):
            return functools.wraps(f)(lambda n: f(1, n))
        @passing
        async def awaited(n: int): return n
        @passing
        async def streamed(n: int): yield n
        @passing
        def yielded(n: int): yield n
        @functools.lru_cache
        def cached(n: int): return n
        @by_position
        def memoized(n: int): return n
        @giving_one
        def injected(one: object, n: int): return one * n
        @functools.singledispatch
        def single(n: int): return n
        class Till:
            async def __call__(self, n: "int"): return n
            @passing
            def add(self, n: int): return n
            @classmethod
            def of(cls, n: int): return n
            @staticmethod
            def same(n: int): return n
        till = Till()
        method, of_class, static = till.add, Till.of, Till.same
    """
    plain = ["awaited", "cached", "memoized", "injected", "till", "method", "of_class", "static"]
    plain.append("single")
    found = called(flow, source, *(use(name, n=2) for name in [*plain, "streamed", "yielded"]))
    assert [result.text for result in found] == ["2"] * len(plain) + ["[2]"] * 2
    for tool in offered(flow).values():
        assert tool["input_schema"]["properties"] == {"n": {"type": "integer"}}


def test_what_cannot_be_read_is_reported(flow):
    source = """
        import functools
        def timed(f):
            def wrapper(*args, **kwargs): return f(*args, **kwargs)
            return wrapper
        @timed
        def hidden(n: int): ...
        class Till:
            def add(self, n: int): ...
        def typo(n: "Integer"): ...
        extra = functools.partial(typo, colour="hidden-value")
    """
    flow.write(source, "t.py")
    message = flow.refuses(bound("hidden", "Till.add", "typo", "extra"))
    assert "functools.wraps" in message
    assert "`Till.add` is a method" in message and "instance = Till(" in message
    assert "'Integer' is not defined" in message
    assert "'colour'" in message and "hidden-value" not in message


def test_types_that_only_a_checker_imports_and_infinite_defaults(flow):
    source = """
        from __future__ import annotations
        import math, typing
        if typing.TYPE_CHECKING:
            import no_such_package
            from datetime import date
            from no_such_stubs import Row
            Days = list[date]
        def year(days: Days, row: Row) -> no_such_package.Table:
            return [days[0].year, row]
        def span(low: float = -math.inf, fill: float = math.nan, ends: tuple = (0, math.inf)):
            return f"{low} {fill} {ends}"
    """
    year, span, text = called(
        flow, source, use("year", days=["2031-02-03"], row=1), use("span"), use("span", low="nan")
    )
    assert (year.text, span.text) == ("[2031, 1]", "-inf nan (0, inf)")
    assert text.failed


def test_a_group_tells_its_causes_and_keeps_an_unknown_outcome(flow):
    source = """
        def refused():
            raise ExceptionGroup("a", [KeyError("sku"), ExceptionGroup("b", [ValueError("late")])])
        def unknown():
            raise ExceptionGroup("a", [ConnectionRefusedError(), TimeoutError("no answer")])
    """
    refused, unknown = called(flow, source, use("refused"), use("unknown"))
    assert refused.text == "KeyError: 'sku'\nValueError: late"
    assert "no answer" in unknown.text and "may have happened" in unknown.text


@pytest.mark.slow
def test_a_generator_that_never_ends_is_stopped(flow):
    (result,) = called(flow, "def f():\n    while True: yield 0", use("f"))
    assert result.failed and "limit of 1,000,000 items" in result.text


def test_a_file_in_a_package_imports_that_package(flow):
    files = {
        "src/shop/__init__.py": "from shop.orders.cart import add",
        "src/shop/state.py": "items = []",
        "src/shop/orders/__init__.py": "",
        "src/shop/orders/cart.py": "from ..state import items\ndef add(): items.append(1)",
        "src/shop/orders/count.py": "import shop.state\ndef f(): return len(shop.state.items)",
        "bare/rates.py": "RATE = 2",
        "bare/tool.py": "from bare.rates import RATE\ndef f(): return RATE",
        "json/__init__.py": "RATE = 3",
        "json/own.py": "from . import RATE\ndef f(): return RATE",
        "my-tools/near.py": "RATE = 4",
        "my-tools/far.py": "def f():\n    from .near import RATE\n    return RATE",
    }
    for name, text in files.items():
        flow.write(text, name)
    targets = ["src/shop/orders/cart.py:add", "src/shop/orders/count.py:f"]
    targets += ["bare/tool.py:f", "json/own.py:f", "my-tools/far.py:f"]
    tools = "\n".join(f"t{n}: {{python: '{to}', {ABOUT}}}" for n, to in enumerate(targets))
    found = one_turn(flow, agent(tools), *(use(f"t{n}") for n in range(len(targets))))
    assert [result.text for result in found[1:]] == ["1", "2", "3", "4"]


def test_bytes(flow):
    source = r"""
        def text(): return "café".encode()
        def latin(): return "café au lait".encode("latin-1")
        def binary(): return b"\x00\xff\x01"
        def inside(): return {"name": b"a", "data": b"\xff\xfe\xfd"}
    """
    found = called(flow, source, *map(use, ("text", "latin", "binary", "inside")))
    text, latin, binary, inside = (result.text for result in found)
    assert text == "café" and latin.endswith(" au lait") and "3 bytes" in binary
    assert json.loads(inside) == {"name": "a", "data": "__79"}


def test_pandas_and_numpy_values_keep_labels_and_gaps(flow):
    source = """
        import numpy as np, pandas as pd
        def f():
            sales = pd.DataFrame({"shop": ["a", "a", "b"], "day": [1, 2, 1], "sum": [1, 2, 4]})
            gaps = pd.DataFrame({
                "x": [np.nan], "at": [pd.NaT], "n": pd.array([None], dtype="Int64"),
            })
            return {
                "grouped": sales.groupby("shop").agg({"sum": ["max"]}),
                "series": sales.groupby("shop")["sum"].sum(),
                "levels": sales.groupby(["shop", "day"])["sum"].sum().tail(1),
                "column": sales["day"],
                "gaps": [gaps, gaps.to_dict("records")],
                "dated": pd.Series([1], index=pd.to_datetime(["2031-02-03"])),
                "unlabelled": pd.Series([1], index=[pd.NA]),
                "numpy": {np.int64(1): np.array([0.1, np.nan], dtype="float32")},
                "when": np.array(["2031-02-03", "NaT"], dtype="datetime64[ns]"),
            }
    """
    (result,) = called(flow, source, use("f"))
    assert json.loads(result.text) == {
        "grouped": [{"shop": "a", "sum.max": 2}, {"shop": "b", "sum.max": 4}],
        "series": {"a": 3, "b": 4},
        "levels": [{"shop": "b", "day": 1, "sum": 4}],
        "column": [1, 2, 1],
        "gaps": [[{"x": None, "at": None, "n": None}]] * 2,
        "dated": {"2031-02-03T00:00:00": 1},
        "unlabelled": {"null": 1},
        "numpy": {"1": [0.1, None]},
        "when": ["2031-02-03T00:00:00", None],
    }
