"""The quantile function of the standard normal distribution, for kernels.

It is algorithm AS 241 (PPND16) of M. J. Wichura, Applied Statistics 37 (1988), 477-484.
"""

import math

from numba.extending import register_jitable

MIN_TAIL_PROBABILITY = 2.0**-54  # half the spacing of a kernel's noise values
NORMAL_PPF_LIMIT = 8.3  # no result is larger in magnitude
NORMAL_PPF_ERROR = 2.0**-48  # a bound on the relative error

# Polynomial coefficients, from the highest degree down.
_CENTRAL_NUMERATOR = (
    2509.0809287301227,
    33430.57558358813,
    67265.7709270087,
    45921.95393154987,
    13731.69376550946,
    1971.5909503065513,
    133.14166789178438,
    3.3871328727963665,
)
_CENTRAL_DENOMINATOR = (
    5226.495278852854,
    28729.085735721943,
    39307.89580009271,
    21213.794301586597,
    5394.196021424751,
    687.1870074920579,
    42.31333070160091,
    1.0,
)
_INTERMEDIATE_NUMERATOR = (
    0.0007745450142783414,
    0.022723844989269184,
    0.2417807251774506,
    1.2704582524523684,
    3.6478483247632045,
    5.769497221460691,
    4.630337846156546,
    1.4234371107496835,
)
_INTERMEDIATE_DENOMINATOR = (
    1.0507500716444169e-09,
    0.0005475938084995345,
    0.015198666563616457,
    0.14810397642748008,
    0.6897673349851,
    1.6763848301838038,
    2.053191626637759,
    1.0,
)
_TAIL_NUMERATOR = (
    2.0103343992922881e-07,
    2.7115555687434876e-05,
    0.0012426609473880784,
    0.026532189526576124,
    0.29656057182850487,
    1.7848265399172913,
    5.463784911164114,
    6.657904643501103,
)
_TAIL_DENOMINATOR = (
    2.0442631033899397e-15,
    1.421511758316446e-07,
    1.8463183175100548e-05,
    0.0007868691311456133,
    0.014875361290850615,
    0.1369298809227358,
    0.599832206555888,
    1.0,
)


@register_jitable
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    result = 0.0
    for coefficient in coefficients:
        result = result * x + coefficient
    return result


@register_jitable
def normal_ppf(u: float) -> float:
    """Convert a number that is uniform on [0, 1) to a standard normal one.

    It works in compiled kernels, in plain Python and in enclosures.

    Parameters
    ----------
    u : float
        A probability, usually an element of a kernel's `noise`.

    Returns
    -------
    float
        The quantile of `u`, or NaN if `u` is not in [0, 1]. A tail probability below 2⁻⁵⁴ counts
        as 2⁻⁵⁴, so 0 and 1 give ∓8.29 and a step stays finite.

    Examples
    --------
    >>> round(normal_ppf(0.975), 6)
    1.959964
    """
    if not 0.0 <= u <= 1.0:
        return math.nan
    offset = u - 0.5
    if abs(offset) <= 0.425:
        x = 0.180625 - offset * offset
        numerator = offset * _evaluate_polynomial(_CENTRAL_NUMERATOR, x)
        return numerator / _evaluate_polynomial(_CENTRAL_DENOMINATOR, x)
    x = math.sqrt(-math.log(max(min(u, 1.0 - u), MIN_TAIL_PROBABILITY)))
    if x <= 5.0:
        numerator = _evaluate_polynomial(_INTERMEDIATE_NUMERATOR, x - 1.6)
        denominator = _evaluate_polynomial(_INTERMEDIATE_DENOMINATOR, x - 1.6)
    else:
        numerator = _evaluate_polynomial(_TAIL_NUMERATOR, x - 5.0)
        denominator = _evaluate_polynomial(_TAIL_DENOMINATOR, x - 5.0)
    return math.copysign(numerator / denominator, offset)
