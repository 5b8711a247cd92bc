"""Refuses stores that numba would cast to the item type of a list.

After `items = [0, 0]; items[0] = 0.7`, compiled code has 0 in the list and Python has 0.7. A list
is native, so no operator can intercept the store. `sys.monitoring` reports the instruction instead.
"""

import dis
import sys
from functools import cache
from types import CodeType

from abstraction.enclosure.arrays import Array
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.values import Kind, Table, Value

UNRESERVED_TOOL_IDS = (4, 3)


def guard_list_stores(code: CodeType) -> None:
    """Make each store in `code` raise while a variable holds a list that is not of float64."""
    if _find_stores(code.co_code):
        sys.monitoring.set_local_events(_register_tool(), code, sys.monitoring.events.INSTRUCTION)


@cache
def _register_tool() -> int:
    for tool_id in UNRESERVED_TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, __name__)
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.INSTRUCTION, _check)
            return tool_id
    raise EnclosureError("other tools use all the unreserved identifiers of sys.monitoring")


def _check(code: CodeType, offset: int) -> object:
    if offset not in _find_stores(code.co_code):
        return sys.monitoring.DISABLE
    for name, value in sys._getframe(1).f_locals.items():
        if _has_narrow_item(value, False):
            raise EnclosureError(
                f"the list {name!r} has items that are not float64, and numba would convert what "
                "is stored in it: write them as floats, such as 0.0, or use a tuple"
            )
    return None


@cache
def _find_stores(bytecode: bytes) -> frozenset[int]:
    """Return the offsets of the item assignments and of `+=`."""
    example = dis.get_instructions(compile("x += y", "", "exec"))
    in_place_sum = next(each for each in example if each.argrepr == "+=")
    pairs = enumerate(zip(bytecode[::2], bytecode[1::2], strict=True))
    return frozenset(
        2 * index
        for index, (opcode, argument) in pairs
        if dis.opname[opcode] in ("STORE_SUBSCR", "STORE_SLICE")
        or (opcode, argument) == (in_place_sum.opcode, in_place_sum.arg)
    )


def _has_narrow_item(value: object, is_in_list: bool) -> bool:
    if isinstance(value, Table) and not is_in_list:
        return False
    if isinstance(value, list | tuple):
        return any(_has_narrow_item(item, is_in_list or isinstance(value, list)) for item in value)
    is_float = isinstance(value, Value) and value.kind == Kind.FLOAT
    return is_in_list and not is_float and not isinstance(value, Array)
