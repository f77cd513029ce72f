"""The GPU cases of each family. A module has `generate_cases(selection)` and `TARGETS` by group."""
