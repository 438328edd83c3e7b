"""Where arrays live and how a function of `xp` is run. Knows no layer, loss or optimizer."""
