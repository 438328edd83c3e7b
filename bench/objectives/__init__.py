"""The mode "objectives": a physics-informed step and a soft actor-critic update, on the CPU.

A contender's module here has the name of its module in `contenders`, and the same `prepare`.
"""
