"""What the bounds from the Fisher information share: van Trees and Gill-Levit."""
