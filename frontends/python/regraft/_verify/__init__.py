"""Runs two models to prove a recipe, to mend it, or to derive one."""
