"""What the product offers to programs, as lines of text that can be compared with a release's.

Everything is learned from outside: from the command, over HTTP, and from `import mandate`.
"""

import dataclasses
import enum
import inspect
import json
import re
from urllib.request import ProxyHandler, build_opener

from eth_account import Account

import mandate
from tests.promises.release import RELEASE
from tests.support.cli import LIMITS, Cli, signature
from tests.support.guardians import call, guardian_process, serving
from tests.support.owner import PASSWORD, Owner
from tests.support.trading import place, signed


def commands(cli, words=()):
    """Each command, its flags, whether they take a value, and their choices."""
    name, text = " ".join(("mandate", *words)), cli.ok(*words, "--help").out
    yield name
    for line in re.findall(r"^  (-\S+(?: \S+)*)", text.partition("\nOptions:")[2], re.MULTILINE):
        flags = re.findall(r"(?:^| )(--?[a-z][a-z-]*)", line)
        value = line.rpartition(flags[-1])[2].strip()
        for flag in flags:
            yield f"{name} {flag}" + " VALUE" * bool(value)
            if value.startswith("[") and "|" in value:
                yield from (f"{name} {flag} {choice}" for choice in value.strip("[]").split("|"))
    for word in re.findall(r"^  ([a-z]+)  ", text.partition("\nOptions:")[2], re.MULTILINE):
        yield from commands(cli, (*words, word))


def library():
    """Each public name, with its parameters, fields, methods and members."""
    for name in mandate.__all__:
        thing = getattr(mandate, name)
        yield name
        if inspect.isfunction(thing):
            yield from _parameters(name, thing)
        elif isinstance(thing, enum.EnumType):
            yield from (f"{name}.{member.name} = {member.value!r}" for member in thing)
        elif inspect.isclass(thing):
            yield from _parameters(name, thing)
        if inspect.isclass(thing):
            yield from _attributes(name, thing)


def _attributes(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mandate")]
    names = {key for base in ours for key in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for key in sorted(key for key in names if not key.startswith("_")):
        yield f"{name}.{key}"
        if inspect.isfunction(member := getattr(kind, key, None)) or inspect.ismethod(member):
            yield from _parameters(f"{name}.{key}", member)


def _parameters(name, function):
    """A new parameter must have a default, or it changes the line that says what is needed."""
    parameters = list(inspect.signature(function).parameters.values())
    needed = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    yield " ".join((f"{name}() needs:", *needed))
    for index, parameter in enumerate(parameters):
        yield f"{name}() takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}() takes {parameter.name} in place {index}"


def routes(document):
    """Each route of an OpenAPI document, with the fields of its request and of its answers."""
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name, needed = f"{method.upper()} {path}", []
            yield name
            for parameter in operation.get("parameters", []):
                yield f"{name} takes {parameter['in']} {parameter['name']}"
                needed += [parameter["name"]] * parameter.get("required", False)
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from _declared(document, content["schema"], f"{name} takes ")
                needed += _resolved(document, content["schema"]).get("required", [])
            yield " ".join((f"{name} needs:", *sorted(needed)))
            for status, answer in operation["responses"].items():
                yield f"{name} answers {status}"
                label = f"{name} answers " if status == "200" else "a failure has "
                for content in answer.get("content", {}).values():
                    yield from _declared(document, content["schema"], label)


def _resolved(document, schema):
    name = schema.get("$ref", "").rpartition("/")[2]
    return document["components"]["schemas"][name] if name else schema


def _declared(document, schema, path):
    schema = _resolved(document, schema)
    if "type" in schema:
        yield f"{path}: {schema['type']}"
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for option in schema.get("anyOf", []):
        yield from _declared(document, option, path)
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _declared(document, inner, f"{path}.{key}")
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _declared(document, schema[key], path + mark)


def fields(value, path):
    """The path and the type of every field of a JSON value."""
    yield path
    if value is not None:
        yield f"{path}: {type(value).__name__}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")


def tour(folder, venue):
    """Uses every command with --json, and every route. Yields a name and an answer for each."""
    cli, other, owner = Cli(folder / "one", venue.url), Cli(folder / "two", venue.url), Owner()
    exported, journal = folder / "mandate.json", folder / "journal.jsonl"

    def run(name, *arguments, on=cli):
        return name, on.run(*name.split(), *arguments, "--json").json

    def ceremony(command, *flags):
        return command, cli.ceremony(command, owner, *flags, "--json").json

    def requests():
        return sorted((folder / "requests").glob("*.json"))

    sync_code = RELEASE / "sync-code.txt"
    yield run("demo")
    yield run("pair --list", sync_code, on=other)
    yield run("pair", sync_code, on=Cli(folder / "three", venue.url))
    yield "a failure", cli.run("export", "--json").json
    yield ceremony("new", "--owner", owner.address, *LIMITS)
    yield ceremony("amend", "--max-order", "99")
    yield run("export")
    yield run("export --out", exported)
    yield run("verify", exported)
    yield run("service")
    yield (added := run("client add", "bot", *cli.password))
    yield run("client list")
    yield run("policy set", "--client", "bot", "--max-daily-orders", "10")
    yield run("policy show")
    with guardian_process(cli.home, "--set-leverage", "--venue-url", venue.url) as guardian:
        yield from _trade(guardian.url, added[1]["secret"], venue)
        yield run("status")
        yield run("doctor")
    yield run("freeze")
    yield run("unfreeze", *cli.password)
    yield run("journal --verify")
    yield run("journal --export", journal)
    yield run("audit")
    yield run("client remove", "bot")

    yield run("rotate --out", folder / "requests", *cli.password)
    keystore = folder / "keystore.json"
    keystore.write_text(json.dumps(Account.encrypt(owner.secret, PASSWORD, "pbkdf2", 1)))
    yield run("sign", requests()[0], "--keystore", keystore, "--yes", *cli.password)
    answers = [signature(owner, json.loads(path.read_text())) for path in requests()]
    yield run("scan", *answers, *cli.password)
    yield "rotate --offline", ceremony("rotate", "--offline")[1]
    yield run("submit", *cli.password)
    yield run("export --with-key --out", handed := folder / "handed.json")
    yield run("import", handed, "--owner", owner.address, *other.password, on=other)
    yield ceremony("revoke", "--yes")
    with serving("practice") as practice:
        yield "GET /practice", call(practice.url, "GET", "/practice")[1]
        yield "POST /practice", call(practice.url, "POST", "/practice", {})[1]


def _trade(url, secret, venue):
    def ask(route, body=None, key=None, **more):
        method, path = route.split()[:2]
        return route, call(url, method, path.format(**more), body, secret=secret, key=key)[1]

    buy = {"market": "BTC", "side": "buy", "usd": "50"}
    yield ask("POST /exchange", signed(secret, place(), venue.control()["time"]))
    yield "POST /exchange refused", call(url, "POST", "/exchange", {})[1]
    yield ask("POST /info", {"type": "meta"})
    yield ask("POST /v1/leverage", {"market": "BTC", "leverage": 2, "mode": "cross"})
    yield ask("POST /v1/orders?preview=true", buy)
    yield ask("POST /v1/orders filled", buy | {"stop_loss": "95000"}, "one")
    yield ask("POST /v1/orders refused", buy | {"usd": "5000"}, "two")
    yield (resting := ask("POST /v1/orders resting", buy | {"price": "90000"}, "three"))
    yield ask("GET /v1/orders/{oid}", oid=resting[1]["oid"])
    yield ask("GET /health")
    yield ask("GET /v1/state")
    yield ask("GET /v1/journal")
    yield ask("DELETE /v1/orders/{oid}", oid=resting[1]["oid"])
    yield ask("POST /v1/close", {"market": "BTC"})
    yield ask("GET /openapi.json")
    with build_opener(ProxyHandler({})).open(f"{url}/manual") as manual:
        yield "GET /manual", manual.read().decode()


def answers(folder, venue):
    for name, answer in tour(folder, venue):
        if name == "GET /openapi.json":
            yield from routes(answer)
            continue
        if name == "audit":  # Which notes there are depends on the moment.
            answer["notes"] = {}
        yield from fields(answer, f"{name} gives ")
