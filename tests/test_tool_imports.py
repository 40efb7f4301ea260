"""Folders of Python tools whose modules have the same names."""

import subprocess
import sys

import pytest

TOOL = '''
    def which() -> str:
        """Name the folder."""
        import {module}
        return {module}.name()
'''
SETTINGS = """
    def name():
        import label
        return label.NAME
"""


def host(flow, code):
    """What a program that embeds the engine prints."""
    flow.write(code, "host.py")
    done = subprocess.run(
        [sys.executable, "host.py"], cwd=flow.folder, env=flow.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("reference", ["{0}_tool.py:which", "{0}_tool:which"])
def test_each_tool_imports_its_own_neighbours_and_the_host_keeps_its_import(flow, reference):
    for folder in ("east", "west"):
        flow.write(TOOL.format(module=f"{folder}_settings"), f"{folder}/{folder}_tool.py")
        flow.write(SETTINGS, f"{folder}/{folder}_settings.py")
        flow.write(f"NAME = {folder!r}", f"{folder}/label.py")
        flow.write(TOOL.format(module=f"{folder}_settings"), f"{folder}/first.py")
        flow.write(
            f"""
            tools:
              first: {{python: 'first.py:which'}}
              t: {{python: '{reference.format(folder)}'}}
            steps: {{a: {{call: t}}}}
            result: '{{{{ steps.a.output }}}}'
            """,
            f"{folder}/w.yaml",
        )
    code = """
        import builtins, flowengine
        before = builtins.__import__
        loaded = [flowengine.load("east/w.yaml"), flowengine.load("west/w.yaml")]
        print(*(flowengine.run(workflow).output for workflow in loaded))
        print(builtins.__import__ is before)
    """
    assert host(flow, code) == ["east", "west", "True"]


def test_a_tool_sees_what_the_host_does_to_builtins_later(flow):
    tool = '''
        import copy
        def f() -> str:
            """Use builtins."""
            return added(ascii(next(copy.copy(iter([1])))))
    '''
    flow.write(tool, "tools/t.py")
    flow.write("""
        tools: {t: {python: 'tools/t.py:f'}}
        steps: {a: {call: t}}
        result: '{{ steps.a.output }}'
    """)
    code = """
        import builtins, flowengine
        workflow = flowengine.load("w.yaml")
        builtins.added = str.upper
        builtins.ascii = lambda value: f"patched{value}"
        print(flowengine.run(workflow).output)
    """
    assert host(flow, code) == ["PATCHED1"]
