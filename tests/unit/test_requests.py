"""Every request says who may make it, and the rest of the code agrees."""

import graphlib

import grimp
import pytest
import typer

from agyd.cli import parsing
from agyd.protocol.frames import REQUESTS

each_request = pytest.mark.parametrize("kind", REQUESTS, ids=lambda kind: kind.__name__)


@each_request
def test_a_request_says_whether_a_confined_worker_may_make_it(kind):
    assert "access" in vars(kind), "add `access = Access(confined=...)`; agyd/protocol/base.py explains the choices"


@each_request
def test_a_request_names_a_field_and_a_command_that_exist(kind):
    access = kind.access
    assert access.host_field in ("", *kind.__struct_fields__)
    assert access.host_field or not (access.command or access.confined == "own_workers")
    assert access.command in ("", *typer.main.get_command(parsing.build_app()).commands)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("agyd", "agyctl", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)  # CycleError names a circle.
