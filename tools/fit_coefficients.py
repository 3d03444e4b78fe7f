"""Print csrc/simd/coefficients.h: fits made in 100-digit arithmetic.

python tools/fit_coefficients.py | clang-format > csrc/simd/coefficients.h
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 100


def normal_ratio(w: mp.mpf) -> mp.mpf:
    """z / y, where y = erf(z / sqrt 2) and w = -log(1 - y^2)."""
    y = mp.sqrt(-mp.expm1(-w))
    return mp.sqrt(2) * mp.erfinv(y) / y


def emit(
    name: str, meaning: str, f: Callable[[mp.mpf], mp.mpf], low: float, high: float, terms: int
) -> None:
    coefficients, error = mp.chebyfit(f, [low, high], terms, error=True)
    print(f"\n/* {meaning}, for x in [{low:g}, {high:g}]; error {mp.nstr(error, 1)}. */")
    emit_array(name, coefficients[::-1])


def emit_array(name: str, coefficients: list[mp.mpf]) -> None:
    print(f"static const double {name}[] = {{{', '.join(repr(float(c)) for c in coefficients)}}};")


def emit_normal_centre(degree: int, lowest: mp.mpf) -> None:
    """Rational interpolation at Zolotarev's points, which suit a singularity along x <= 0."""
    count, parameter = 2 * degree + 1, 1 - lowest

    def point(fraction: mp.mpf) -> mp.mpf:
        return mp.ellipfun("dn", fraction * mp.ellipk(parameter), parameter) ** 2

    points = [point(mp.mpf(2 * i + 1) / (2 * count)) for i in range(count)]
    values = [normal_ratio(-mp.log(x)) for x in points]
    rows = [
        [x**k for k in range(degree + 1)] + [-y * x**k for k in range(1, degree + 1)]
        for x, y in zip(points, values, strict=True)
    ]
    solution = list(mp.lu_solve(rows, values))
    above, below = solution[: degree + 1], [1, *solution[degree + 1 :]]
    error = max(
        abs(mp.polyval(above[::-1], x) / mp.polyval(below[::-1], x) / normal_ratio(-mp.log(x)) - 1)
        for x in (point(mp.mpf(i) / count) for i in range(1, count + 1))
    )
    print(f"\n/* z / y as a ratio, with x = 1 - y^2 in [exp(-6), 1]; error {mp.nstr(error, 1)}. */")
    emit_array("NORMAL_ABOVE", above)
    emit_array("NORMAL_BELOW", below)


def main() -> None:
    tiny = mp.mpf("1e-30")
    print("/* Written by tools/fit_coefficients.py. Lowest power first. */")
    print("#ifndef GBS_COEFFICIENTS_H\n#define GBS_COEFFICIENTS_H")
    emit(
        "LOG_SERIES",
        "2 atanh(s) / s with x = s^2",
        lambda x: 2 * mp.atanh(mp.sqrt(x + tiny)) / mp.sqrt(x + tiny),
        0,
        0.0295,
        8,
    )
    emit("EXP_SERIES", "exp(x)", mp.exp, -0.347, 0.347, 12)
    print("\n/* Below, y = erf(z / sqrt 2) and w = -log(1 - y^2). */")
    emit_normal_centre(degree=14, lowest=mp.exp(-6))
    emit(
        "NORMAL_TAIL",
        "z / y with x = sqrt(w) - 3.25",
        lambda x: normal_ratio((x + 3.25) ** 2),
        -0.81,
        0.75,
        20,
    )
    emit(
        "NORMAL_FAR_TAIL",
        "z / y with x = sqrt(w) - 5.35",
        lambda x: normal_ratio((x + 5.35) ** 2),
        -1.35,
        1.35,
        21,
    )
    print("\n#endif")


if __name__ == "__main__":
    main()
