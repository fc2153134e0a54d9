"""Installs the real programs for the tests, in the virtual environment. Needs npm, and about 850 MB."""

from tests.agents.rig.programs import install

install()
