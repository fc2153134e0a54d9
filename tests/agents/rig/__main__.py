"""Installs the real programs for the tests, in the virtual environment. Needs npm, and about 1.3 GB."""

from tests.agents.rig.programs import install

install()
