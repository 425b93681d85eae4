"""How a source sees its model: the key, the exported fields and the tables behind them."""
