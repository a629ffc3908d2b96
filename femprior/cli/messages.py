"""The library's errors and warnings, as the command prints them."""

import sys

# The library's remedies, as they are typed on the command line.
REMEDIES = {
    "Problem(model=...)": "--model",
    "fp.minimax": "femprior minimax",
    "fp.bounds.overlap": "femprior compare, which runs overlap",
}


def print_message(kind: str, message: str) -> None:
    for python, command in REMEDIES.items():
        message = message.replace(python, command)
    print(f"{kind}: {message}", file=sys.stderr)
