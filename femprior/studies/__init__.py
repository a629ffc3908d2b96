"""Questions that take many bounds to answer."""
