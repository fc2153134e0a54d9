"""GitHub's published OpenAPI description, as the judge of a mock. `python -m tests.forge.openapi` fetches it."""

import functools
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import jsonschema
import pytest

FILE = Path(sys.prefix, "github-api", "api.github.com.json")
_PACKAGE = "@octokit/openapi@24.0.0"
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


def install():
    if not FILE.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["npm", "pack", "--silent", _PACKAGE], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            with tarfile.open(next(Path(folder).iterdir())) as package:
                content = package.extractfile(f"package/generated/{FILE.name}").read()
        FILE.parent.mkdir(exist_ok=True)
        FILE.write_bytes(content)


def _as_json_schema(node):
    """OpenAPI 3.0 has its own way to allow a null."""
    return {"anyOf": [{"type": "null"}, node]} if node.pop("nullable", None) is True else node


@functools.cache
def description():
    if not FILE.exists():
        pytest.skip("GitHub's description is not installed: run `python -m tests.forge.openapi`")
    return json.loads(FILE.read_bytes(), object_hook=_as_json_schema)


def _resolved(node):
    while "$ref" in node:
        node = functools.reduce(dict.get, node["$ref"].split("/")[1:], description())
    return node


def _validate(value, schema):
    jsonschema.Draft4Validator({**schema, "components": description()["components"]}).validate(value)


def _completed(given, schema):
    """Add a blank for each field that must be there. A field that the description does not have is an error."""
    schema = _resolved(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        if given in (..., None) and {"type": "null"} in choices:
            return None
        return _completed(given, choices[-1])
    if isinstance(given, list):
        return [_completed(each, schema["items"]) for each in given]
    if "properties" in schema:
        fields = dict.fromkeys(schema.get("required", []), ...) | ({} if given is ... else given)
        return {name: _completed(value, schema["properties"][name]) for name, value in fields.items()}
    return schema.get("enum", [_BLANKS.get(schema.get("type"), {})])[0] if given is ... else given


class Operation:
    """One method on one path."""

    def __init__(self, method, template):
        self._described = description()["paths"][template][method.lower()]
        self._parameters = {each["name"]: each for each in map(_resolved, self._described["parameters"])}

    def check_request(self, parameters, body):
        for name, text in parameters.items():
            schema = _resolved(self._parameters[name]["schema"])
            _validate(int(text) if schema.get("type") == "integer" and re.fullmatch(r"\d+", text) else text, schema)
        if body is not None:
            schema = self._described["requestBody"]["content"]["application/json"]["schema"]
            _validate(body, {**schema, "additionalProperties": False})

    def reply(self, status, given):
        """Return the whole of a valid reply with these fields."""
        content = _resolved(self._described["responses"][str(status)]).get("content")
        if content is None:
            return None
        schema = content["application/json"]["schema"]
        _validate(whole := _completed(given, schema), schema)
        return whole


if __name__ == "__main__":
    install()
