"""The programs that programs.py times, written as scientists and engineers write them.

Their results must not depend much on rounding, so a program that makes close decisions returns a summary of them.
"""

from op_cases import Case

from program_cases import discrete, graphics, inference, physics, signals, solvers


def all_cases(scale: int) -> list[Case]:
    """Returns the programs. The work of most is proportional to `scale`, which is the square of a cube."""
    families = (inference, solvers, graphics, signals, physics, discrete)
    return [case for family in families for case in family.cases(scale)]
