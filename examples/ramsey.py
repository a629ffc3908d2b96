"""Ramsey interferometry with dephasing: one fixed readout against any measurement.

The fixed readout tells nothing at the top of a fringe. The quantum Fisher information
has no such zero.
"""

import matplotlib.pyplot as plt
import numpy as np

import femprior as fp

WAIT, T2 = 1e-3, 2e-3  # s, the time of free precession and of dephasing


def state(detuning):
    """The qubit's density matrix after the wait, at a detuning in Hz."""
    coherence = np.exp(-WAIT / T2 - 2j * np.pi * detuning * WAIT) / 2
    return [[0.5, coherence], [coherence.conj(), 0.5]]


along_x = [[[0.5, 0.5], [0.5, 0.5]], [[0.5, -0.5], [-0.5, 0.5]]]
models = {
    "readout along X": fp.models.quantum(state, along_x),
    "any measurement": fp.models.quantum(state),
}
domain = fp.box(detuning=(0, 400))  # Hz

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for (name, model), colour in zip(models.items(), ["#0072B2", "#D55E00"], strict=True):
    problem = fp.Problem(domain, model=model)
    detuning = np.linspace(0, 400, 200)
    left.plot(detuning, 1e6 * problem.fisher(detuning)[0, 0], color=colour, label=name)
    sweep = fp.sweep(problem, np.geomspace(1, 1e7, 15))
    sweep.plot(right, label=name)
    needed = fp.sample_size(problem, rmse=1)
    print(f"{name}: 1 Hz is impossible with fewer than {int(needed):,} shots")

left.set(xlabel="detuning (Hz)", ylabel="Fisher information per shot (kHz⁻²)")
left.legend(frameon=False)
right.set(xlabel="shots", ylabel="worst-case MSE (Hz²)")
figure.savefig("ramsey.png", dpi=150)
