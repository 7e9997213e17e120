"""What a release offers, one fact a line. As a program, it prints those of the Headrace that it imports."""

import inspect
import json
import re
import sys
from pkgutil import resolve_name
from typing import get_args

import httpx
import msgspec
import typer

from headrace import client
from headrace.base.settings import Settings
from headrace.cli.main import app

_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxLength", "maxItems", "pattern", "default")
# What the manual's "Writing an engine" leads to.
_FOR_ENGINES = {
    "workers.engines.protocol": "Engine Progress PutOff refusal",
    "workers.engines.stages": "StagedEngine Request",
    "jobs.endpoints": "CHAT COMPLETIONS EMBEDDINGS RESPONSES RERANK CLASSIFY TRANSCRIPTIONS MESSAGES",
    "jobs.endpoints.confidence": "FIELD THE_ANSWER EVERY_LABEL",
    "jobs.endpoints.kinds": "IMAGES",
    "jobs.records": "Reply",
    "jobs.waits": "Wait",
    "base.errors": "EngineDead",
}
# The other members of these are Headrace's own business.
_ONLY_SHOWN = {
    "Progress": "__init__",
    "PutOff": "__init__",
    "Reply": "",
    "Request": "",
    "StagedEngine": "prepare run finish",
    "Wait": "",
}


def facts(url):
    openapi = httpx.get(f"{url}/openapi.json", trust_env=False).json()
    settings = Settings.model_json_schema()
    found = [
        *_routes(openapi),
        *_shape("setting ", settings, settings, given=True),
        *_commands("headrace", typer.main.get_command(app)),
        *_exit_codes(),
        *_client(),
        *_engine(),
    ]
    return sorted(set(found))


def _routes(openapi):
    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            yield name
            for parameter in route.get("parameters", ()):
                place = f"{name} {parameter['in']} {parameter['name']}"
                yield from _shape(place, parameter["schema"], openapi, given=True)
                if parameter["required"]:
                    yield f"{name} requires {parameter['name']}"
            for body in route.get("requestBody", {}).get("content", {}).values():
                yield from _shape(f"{name} body ", body["schema"], openapi, given=True)
            for reply in route["responses"]["200"].get("content", {}).values():
                yield from _shape(f"{name} reply ", reply["schema"], openapi, given=False)


def _shape(place, schema, root, given, within=()):
    """Every field, with its types. Of what a user gives, also the defaults and limits. A type may hold itself."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        if schema["$ref"] in within:
            return
        within = (*within, schema["$ref"])
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        schema = target
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _shape(place, option, root, given, within)
    if "type" in schema:
        yield f"{place} can be {schema['type']}"
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{place} can be {value!r}"
    if given:
        yield from (f"{place} has {limit} {schema[limit]!r}" for limit in _LIMITS if _stated(schema, limit))
        yield from (f"{place} requires {name}" for name in schema.get("required", ()))
    for name, child in schema.get("properties", {}).items():
        yield from _shape(f"{place}.{name}", child, root, given, within)
    for key in ("items", "additionalProperties"):
        yield from _shape(f"{place}.*", schema.get(key), root, given, within)


def _stated(schema, limit):
    # An object's default is made of its fields' own, and grows with them.
    return not isinstance(schema.get(limit), dict | None)


def _commands(name, command):
    yield name
    for parameter in command.get_params(typer.Context(command)):
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{name} {flag} defaults to {parameter.default!r}"
        if parameter.required:
            yield f"{name} requires {parameter.opts[0]}"
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", child)


def _exit_codes():
    yield from (f"headrace can exit with {code}" for code in re.findall(r"\d+", app.info.epilog))


def _client():
    for name in client.__all__:
        value = getattr(client, name)
        yield f"client has {name}"
        if inspect.isclass(value):
            yield from _class(f"client {name}", value)
    with client.Client("http://127.0.0.1", "key") as unused:
        yield from _class("client Client.webhooks", type(unused.webhooks))


def _engine():
    for module, names in _FOR_ENGINES.items():
        for name in names.split():
            place, value = f"engine {module}.{name}", resolve_name(f"headrace.{module}:{name}")
            if inspect.isclass(value):
                yield from _class(place, value)
            elif inspect.isfunction(value):
                yield from _parameters(place, value)
            else:
                yield f"{place} is {value!r}"
    yield from (f"engine wait code can be {code!r}" for code in get_args(resolve_name("headrace.jobs.waits:WaitCode")))


def _class(place, value):
    if issubclass(value, BaseException):
        yield from (f"{place} is a {base.__name__}" for base in value.__mro__)
    if issubclass(value, msgspec.Struct | tuple):
        fields = value._fields if issubclass(value, tuple) else value.__struct_fields__
        yield from (f"{place} field {number} is {name}" for number, name in enumerate(fields))
    # A subclass would have to gain it.
    yield from (f"{place} requires {name}" for name in getattr(value, "__abstractmethods__", ()))
    yield place
    for name, member in inspect.getmembers(value):
        if _is_shown(value.__name__, name):
            yield f"{place} has {name}"
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from _parameters(f"{place}.{name}", member)


def _is_shown(class_name, name):
    if class_name in _ONLY_SHOWN:
        return name in _ONLY_SHOWN[class_name].split()
    if name.startswith("_"):
        return class_name == "Client" and name in ("__init__", "__enter__", "__exit__")
    return not hasattr(client.HeadraceError, name) or name in ("code", "status")


def _parameters(place, function):
    for number, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {number}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{place} takes {parameter.name}{position}"
        if parameter.default is not parameter.empty:
            yield f"{place} {parameter.name} defaults to {parameter.default!r}"
        elif position or parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{place} requires {parameter.name}"


if __name__ == "__main__":
    print(json.dumps(facts(sys.argv[1])))
