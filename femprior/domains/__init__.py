"""Parameter spaces: shapes, mesh files, and the simplex meshes that stand behind them."""
