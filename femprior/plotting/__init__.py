"""Pictures. Matplotlib loads slowly, so import them only when one is wanted.

The modules `geometry` and `peaks` do without it.
"""
