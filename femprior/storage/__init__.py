"""Saved results, exports for ParaView and tables, each written whole or not at all."""
