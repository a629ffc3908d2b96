"""The threshold effect: in enough noise, a tone's frequency is lost altogether.

The Fisher information sees only the main peak of the likelihood. The other bounds see
its side lobes too.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

TIMES = np.arange(32)[:, None] / 1000  # s
CURVES = {
    "Bayes risk (sampled)": (fp.bounds.bayes_risk, "o-", "black"),
    "Ziv-Zakai": (fp.bounds.ziv_zakai, "-", "#0072B2"),
    "Weiss-Weinstein": (fp.bounds.weiss_weinstein, "-", "#009E73"),
    "expected Cramér-Rao (not a bound)": (
        fp.bounds.expected_cramer_rao,
        "--",
        "#555555",
    ),
}


def tone(snr):
    """32 samples of a complex tone within ±250 Hz, at a signal-to-noise ratio in dB."""
    model = fp.models.normal(
        lambda f: 10 ** (snr / 20) * np.exp(2j * np.pi * f * TIMES)
    )
    return fp.Problem(fp.box(frequency=(-250, 250)), model=model)


snrs = np.arange(-19, 3, 3)
figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
for name, (method, style, colour) in CURVES.items():
    rmse = [method(tone(snr), prior=1).rmse for snr in snrs]
    ax.semilogy(snrs, rmse, style, color=colour, markersize=4, label=name)
    print(f"{name}: {rmse[3]:.1f} Hz at {snrs[3]:g} dB")

ax.set(
    xlabel="signal-to-noise ratio per sample (dB)", ylabel="root-mean-square error (Hz)"
)
ax.legend(frameon=False)
figure.savefig("threshold_effect.png", dpi=150)
