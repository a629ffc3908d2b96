"""Files: saved results, exports for ParaView, tables. Every one is written whole or not at all."""
