"""Functions of `xp` as graphs: recorded, differentiated, replayed and scheduled."""
