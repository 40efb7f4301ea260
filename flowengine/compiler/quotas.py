"""The `quotas` of a file."""

from flowengine.compiler.names import Names
from flowengine.compiler.plan import Quota
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.nodes import YamlNode


def compile_quotas(root: YamlNode, unit: CompilationUnit, names: Names) -> list[Quota]:
    for _, node in (root / "quotas").entries():
        unit.problems.error(node.key, "quotas cannot be enforced yet")
    return []
