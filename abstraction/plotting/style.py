"""Colours and text escaping that all plots share."""

# Paul Tol's "light" palette for areas, and Okabe and Ito's for lines. Both suit colour-blind
# readers.
ACTION_COLORS = (
    "#77AADD",
    "#EE8866",
    "#EEDD88",
    "#44BB99",
    "#FFAABB",
    "#99DDFF",
    "#BBCC33",
    "#AAAA00",
)
# For sets of actions. Each colour vision tells these from the first action colours and the greys.
ACTION_SET_COLORS = "#AA4499", "#997700", "#663333"
BLUE = "#0072B2"
RED = "#D55E00"
GREY = "#DDDDDD"
DARK = "#777777"
GOAL_COLOR = "#005A32"
UNSAFE_COLOR = "#99000D"


def escape_mathtext(text: str) -> str:
    """Return `text` so that matplotlib shows it literally, and not as a formula."""
    return text.replace("$", r"\$")
