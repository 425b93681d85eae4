"""Only exchange/formats knows the serdes by name."""

import ast
from pathlib import Path

import exchange
from exchange.formats import serdes

ROOT = Path(exchange.__file__).parent


def compares_a_serdes_name(node):
    if not isinstance(node, ast.Compare):
        return False
    sides = [node.left, *node.comparators]
    has_literal = any(
        isinstance(one, ast.Constant) and one.value in serdes.registry.classes
        for side in sides
        for one in getattr(side, "elts", [side])
    )
    return has_literal and any("serde" in ast.unparse(side) for side in sides)


def test_only_the_formats_compare_a_serdes_name():
    assert compares_a_serdes_name(ast.parse('bus.key_serde in ("avro", "x")', mode="eval").body)
    sources = {path: path.read_text() for path in ROOT.rglob("*.py") if not path.is_relative_to(ROOT / "formats")}
    trees = {path: ast.parse(text) for path, text in sources.items() if "serde" in text}
    assert [path for path, tree in trees.items() if any(map(compares_a_serdes_name, ast.walk(tree)))] == []
