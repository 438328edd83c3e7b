"""A frame's array with a third, leading axis is a sequence: step i of a run uses its item i."""


def check_steps(steps: int, most: float) -> None:
    if steps > most:
        raise ValueError(f"{steps} steps were asked for, with inputs for {most}")
