"""This package gives a copy of the user's checkout an environment of its own.

The user's environment leads into their checkout, by editable installs, search paths and links. Run unchanged in a copy,
a gate would test the checkout, and a set-up would install the copy into the user's environment. `isolate` returns an
environment that leads into the copy instead, still finds the user's dependencies, and takes new installs itself.

Start with `isolation`. `redirection` maps paths, `python` describes the user's Python, `overlay` builds a private one
on top of it, with its own copies of the `python_programs`, and `private_folder` writes its files. `obstacles` names
what cannot be redirected.
"""

from agyd.core.project.isolation import isolate
from agyd.core.project.obstacles import find_obstacle

__all__ = ["find_obstacle", "isolate"]
