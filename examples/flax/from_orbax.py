"""from_orbax.py FOLDER OUTPUT: only Orbax reads its folders, so it hands the tree over."""

import sys
from pathlib import Path

import orbax.checkpoint as ocp
import regraft

variables = ocp.StandardCheckpointer().restore(Path(sys.argv[1]).absolute())
regraft.migrate("migrate.yaml", variables, sys.argv[2])
