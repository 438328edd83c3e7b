"""How a model learns: its data, its recorded objective, the update, and the loop around it."""
