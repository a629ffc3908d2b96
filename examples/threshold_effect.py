"""Below which signal-to-noise ratio is a tone's frequency lost?

The Fisher information sees only the main peak of the likelihood. In enough noise a side
lobe wins, and the error jumps. Maximum likelihood shows where that happens in practice,
and `minimax` shows how much a better estimator could gain.
"""

import numpy as np

import femprior as fp

TIMES = np.arange(16)[:, None] / 1000  # s


def tone(snr):
    """16 samples of a complex tone within ±250 Hz, at a signal-to-noise ratio in dB."""

    def signal(frequency):
        return 10 ** (snr / 20) * np.exp(2j * np.pi * frequency * TIMES)

    return fp.Problem(fp.box(frequency=(-250, 250)), model=fp.models.normal(signal))


def maximum_likelihood(problem):
    return fp.risk(problem, fp.estimators.maximum_likelihood(problem), tol=0.2)


methods = {
    "maximum likelihood": maximum_likelihood,
    "minimax": lambda problem: fp.minimax(problem, tol=0.05),
    "Ziv-Zakai, uniform prior": lambda problem: fp.bounds.ziv_zakai(problem, 1),
    "Fisher information alone": fp.solve,
}
sweep = fp.sweep(tone, range(-15, 7, 3), method=methods)
print(sweep)

ax = sweep.plot()
ax.set(xlabel="signal-to-noise ratio per sample (dB)", ylabel="RMSE (Hz)")
ax.figure.savefig("threshold_effect.png", dpi=150)
