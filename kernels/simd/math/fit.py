#!/usr/bin/env python3
"""Generates `single/polynomials.rs` or `double/polynomials.rs`. Needs mpmath and NumPy.

Run `python fit.py f64 | rustfmt > double/polynomials.rs`. Each fit's error goes to standard error.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mpmath import mp

Real: TypeAlias = Any
"""An `mpf`, which has no type stubs."""

NODE_COUNT = 160
# The normal equations square the condition number of the monomial basis.
mp.dps = 90


class Fit(NamedTuple):
    """A polynomial P that approximates `target` on [low, high], with the error times `weight`."""

    name: str
    doc: str
    term_count: int
    low: float
    high: float
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real] = lambda _: 1


def fit_coefficients(fit: Fit, float_type: type[np.floating[Any]]) -> list[np.floating[Any]]:
    """Minimax fit by Lawson's algorithm, rounding one coefficient at a time to `float_type`."""
    angles = (mp.pi * (index + 0.5) / NODE_COUNT for index in range(NODE_COUNT))
    nodes = [(fit.low + fit.high + (fit.high - fit.low) * mp.cos(angle)) / 2 for angle in angles]
    residuals = [fit.target(x) * fit.weight(x) for x in nodes]
    basis = [[x**power * fit.weight(x) for x in nodes] for power in range(fit.term_count)]
    lawson_weights, rounded = [mp.one] * NODE_COUNT, []
    while basis:
        for _ in range(2 if rounded else 15):
            weighted = [list(map(mp.fmul, row, lawson_weights)) for row in basis]
            gram = mp.matrix([[mp.fdot(left, right) for right in basis] for left in weighted])
            solution = mp.lu_solve(gram, [mp.fdot(row, residuals) for row in weighted])
            fitted = (mp.fdot(column, solution) for column in zip(*basis, strict=True))
            errors = list(map(abs, map(mp.fsub, fitted, residuals)))
            total = mp.fdot(lawson_weights, errors)
            lawson_weights = [
                weight * error / total + 1e-9
                for weight, error in zip(lawson_weights, errors, strict=True)
            ]
        rounded.append(float_type(float(solution[0])))
        terms = (float(rounded[-1]) * value for value in basis.pop(0))
        residuals = list(map(mp.fsub, residuals, terms))
    error_in_ulps = max(map(abs, residuals)) / float(np.finfo(float_type).eps)
    print(f"{fit.name}: {float(error_in_ulps):.3g} ULP", file=sys.stderr)
    return rounded


def make_odd_target(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """Returns the target P with f(x) = x + x³ P(x²)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def compute_scaled_erfc(u: Real) -> Real:
    x = 2 * u / (1 - u)
    return (mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1) / u


def invert_erfc(v: Real) -> Real:
    """Returns the y with erfc y = exp(−v)."""
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + v, 0.9 * mp.sqrt(v))


def compute_erfinv_ratio(w: Real) -> Real:
    """Returns erfinv(x) / x, where w = −ln(1 − x²)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def list_fits(is_f64: bool) -> list[Fit]:
    def pick(for_f32: Any, for_f64: Any) -> Any:
        return for_f64 if is_f64 else for_f32

    erf_limit, erfc_limit, max_v = pick((4, 10.1, 104), (6, 27.3, 745))
    erfc_center, tail_center = pick(0.375, 0.4375), pick(0.5, 0.4375)
    fits = [
        Fit("EXP_M1", "eˣ − 1 = x + x² P(x), for |x| ≤ ½ ln 2.", pick(5, 11), -0.35, 0.35,
            lambda x: (mp.expm1(x) - x) / x**2, abs),
        Fit("ATANH", "2 atanh x = 2x + x³ P(x²), for |x| ≤ 0.172.", pick(3, 7), 0, 0.0295,
            lambda z: 2 * make_odd_target(mp.atanh)(z), abs),
        Fit("SIN", "sin x = x + x³ P(x²), for |x| ≤ π/4.", pick(3, 6), 0, 0.63,
            make_odd_target(mp.sin), abs),
        Fit("COS", "cos x = 1 + x² P(x²), for |x| ≤ π/4.", pick(4, 7), 0, 0.63,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, abs),
        Fit("ASIN", "asin x = x + x³ P(x²), for |x| ≤ ½.", pick(5, 12), 0, 0.25,
            make_odd_target(mp.asin), abs),
        Fit("ATAN", "atan x = x + x³ P(x²), for |x| ≤ 1.", pick(8, 20), 0, 1,
            make_odd_target(mp.atan), abs),
        Fit("ERF_SMALL", "erf x = x + x P(x²), for |x| ≤ 1.", pick(7, 12), 0, 1,
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1),
        Fit("ERF_LARGE", f"erf x = 1 − exp P(x − 1), for 1 ≤ x ≤ {erf_limit}.", pick(7, 18),
            0, erf_limit - 1, lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1)),
        Fit("ERFC", f"(1 + 2x) exp(x²) erfc x = 1 + u P(u − {erfc_center}), with u = x / (x + 2), "
            f"up to {erfc_limit}.", pick(10, 26),
            -erfc_center, erfc_limit / (erfc_limit + 2) - erfc_center,
            lambda t: compute_scaled_erfc(t + erfc_center), lambda t: t + erfc_center),
        Fit("ERF_INV_CENTRAL", "erfinv x = x P(w − 2.5), with w = −ln(1 − x²), for w ≤ 5.",
            pick(11, 24), -2.5, 2.5, lambda t: compute_erfinv_ratio(t + 2.5)),
        Fit("ERF_INV_TAIL", f"erfinv x = √v P(1/∜v − {tail_center}), with v = −ln(1 − x), "
            f"for 5.6 ≤ v ≤ {max_v}.", pick(7, 20),
            max_v**-0.25 - tail_center, 5.6**-0.25 - tail_center,
            lambda t: invert_erfc((t + tail_center) ** -4) * (t + tail_center) ** 2),
    ]  # fmt: skip
    extended_log = Fit(
        "ATANH_TAIL", "2 atanh x = 2x + ⅔x³ + x⁵ P(x²), for |x| ≤ 0.172, to 66 bits.", 8, 0, 0.0295,
        lambda z: (2 * make_odd_target(mp.atanh)(z) - mp.mpf(2) / 3) / z, lambda z: z * z,
    )  # fmt: skip
    return [*fits, extended_log] if is_f64 else fits


if __name__ == "__main__":
    type_name = sys.argv[1]
    print("//! Minimax coefficients in ascending order of degree. Generated by `fit.py`.")
    for fit in list_fits(type_name == "f64"):
        coefficients = fit_coefficients(fit, {"f32": np.float32, "f64": np.float64}[type_name])
        terms = ", ".join(np.format_float_scientific(value, trim="0") for value in coefficients)
        print(
            f"\n/// {fit.doc}\npub const {fit.name}: [{type_name}; {fit.term_count}] = [{terms}];"
        )
