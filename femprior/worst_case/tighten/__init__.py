"""The best prior and field of the Gill-Levit family, and a ceiling on all of them."""
