"""All that must be trusted: from a problem and a proof to the bound that it proves."""
