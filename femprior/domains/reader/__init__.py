"""From a mesh as users bring it to a checked simplex mesh. `clean.py` lists the steps."""
