"""The best Gill-Levit bound over priors and fields, by shooting on its dual.

It is the least B for which some bias b has b² + (u + b')²/(nF) ≤ B everywhere, where
u is the target's slope. The best b meets this with equality.
"""

from functools import cache
from math import cos, pi, sin, sqrt

from scipy.integrate import solve_ivp
from scipy.optimize import brentq

ACCURATE = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-13}


def on_interval(start, end, information, u=lambda x: 1):
    """The bound for u > 0. `information` is n F.

    The bias b = √B cos φ starts at √B, and falls as slowly as it may. B is too small
    if b reaches −√B before x reaches the end. Both φ and x are smooth in a time t.
    """

    def shortfall(B):
        def velocity(t, state):
            x, phi = state
            speed = sqrt(B) * sin(phi)
            return speed, u(x) - sqrt(information(x)) * speed

        def stop(t, state):
            x, phi = state
            return min(end - x, pi - phi)

        stop.terminal = True
        path = solve_ivp(velocity, (0, 1e4), (start, 0), events=stop, **ACCURATE)
        x, phi = path.y[:, -1]
        return (end - x) - (1 + cos(phi))

    return brentq(shortfall, 1e-3, 0.9, xtol=1e-11)


@cache
def constant_information(radius, information=1):
    """(−radius, radius) with a constant n F."""
    return on_interval(-radius, radius, lambda x: information)


def half_oscillator():
    """(0, 2), F = x²/8, n = 1e4."""
    return on_interval(0, 2, lambda x: 1e4 * x**2 / 8)


def square_target(start, end):
    """F = 1, n = 10, target x², on an interval of positive numbers."""
    return on_interval(start, end, lambda x: 10, u=lambda x: 2 * x)


def square_target_across_zero():
    """The same on (−1, 1). The best bias is even, so half of the interval decides.

    The path starts just beside 0, which is a point of rest.
    """
    return square_target(1e-7, 1)


def disc():
    """The unit disc with F = 1, where the bias points inward with a length g(r).

    The condition is g² + (1 − g/r)² + (1 − g')² = B, and g' = 1 on the boundary.
    """

    def slack(r, g, B):
        return B - g**2 - (1 - g / r) ** 2

    def slack_on_boundary(B):
        def slope(r, g):
            return 1 - sqrt(max(slack(r, g[0], B), 0))

        start = 1e-4
        g = start * (1 - sqrt(B / 2))
        path = solve_ivp(slope, (start, 1), [g], **ACCURATE)
        return slack(1, path.y[0, -1], B)

    return brentq(slack_on_boundary, 0.5, 0.55, xtol=1e-8)
