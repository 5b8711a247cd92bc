"""A decision tree as a Graphviz DOT graph."""

from collections.abc import Iterator
from pathlib import Path

from abstraction.compressing.tables import Compressible, convert_to_tree
from abstraction.model.tree import TreeController
from abstraction.utils.files import atomic_write

# Graphviz interprets backslash sequences and HTML entities in a quoted label.
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def write(controller: Compressible | TreeController, path: Path) -> list[Path]:
    """Write a tree, or the exact tree of a policy or shield, as a DOT graph.

    Parameters
    ----------
    controller : DecisionTree, Policy or Shield
    path : pathlib.Path

    Returns
    -------
    list of pathlib.Path
        The written file.
    """
    text = "\n".join(_iter_lines(convert_to_tree(controller)))
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")
    return [path]


def _iter_lines(tree: TreeController) -> Iterator[str]:
    yield "digraph tree {\n    ordering=out;\n    node [shape=box];"
    for node, is_leaf in enumerate(tree.nodes.is_leaf.tolist()):
        label = _quote(tree.describe_node(node))
        if is_leaf:
            yield f'    n{node} [label={label}, style="rounded,filled"];'
            continue
        low = int(tree.nodes.lows[node])
        yield f'    n{node} [label={label}, tooltip="{float(tree.nodes.numbers[node])!r}"];'
        yield f'    n{node} -> n{low} [label="yes"];\n    n{node} -> n{low + 1} [label="no"];'
    yield "}\n"


def _quote(text: str) -> str:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return f'"{printable.translate(ESCAPES)}"'
