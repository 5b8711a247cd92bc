"""The operations of an expression graph, which are also the interpreter's instructions."""

from enum import IntEnum, auto


class Op(IntEnum):
    """An operation on the operands x and y, with a constant parameter p."""

    CONSTANT = auto()  # p
    INPUT = auto()  # input number p
    ACTION_CONSTANT = auto()  # depends on the action alone; replaced before it is executed

    # IEEE 754 operations on float64, rounded to nearest.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    NEGATE = auto()
    ABSOLUTE = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    SQRT = auto()
    ROUND_TO_FLOAT32 = auto()  # with p = 1, x may also stay as it is

    # Products that are either rounded or exact, as in a fused multiply-add.
    FUSED_MULTIPLY = auto()
    SQUARE = auto()  # with p = 0, always rounded

    # Integers. A result of magnitude p or more is unknown.
    FLOOR = auto()
    CEIL = auto()
    RINT = auto()
    TRUNC = auto()
    FLOOR_QUOTIENT = auto()  # floor of the exact x / y, for y > 0
    CHECK_MAGNITUDE = auto()  # x

    # Booleans, as 0 and 1.
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    SIGN_BIT = auto()
    AND = auto()
    OR = auto()
    NOT = auto()

    # Functions of the math library, with the relative error LIBRARY_ERROR.
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    ERFC = auto()
    NORMAL_PPF = auto()
    POWER = auto()  # x ** p, for x >= 0
    UPPER_ANGLE = auto()  # atan2(|x|, y)

    # x, together with a fact that is known about it.
    AT_MOST = auto()  # x <= y + p
    AT_LEAST = auto()  # x >= y + p
    BELOW = auto()  # x < y
    ABOVE = auto()  # x > y
    WITHIN = auto()  # |x| <= y
    INTERSECT = auto()  # x = y
    TIGHTEN = auto()  # the interval of y, which is narrower than its affine form

    # Other enclosures of x, and numbers that are derived from its enclosure.
    WIDEN = auto()  # x ± p·|y|
    WIDEN_RELATIVE = auto()  # x ± p·|x|
    OPEN_TAILS = auto()  # a bound of magnitude p or more becomes UNBOUNDED
    INTERVAL = auto()  # any number in the interval of x; p distinguishes independent ones
    MIDPOINT = auto()
    SPLIT_POINT = auto()  # the lesser value of an integer that has two, or else an upper bound
