"""What can be checked of the image and the Compose example without a container engine."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import yaml

from cli.commands.guard import guard
from tests.support.outside import PROJECT

DOCKERFILE = (PROJECT / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((PROJECT / "examples/compose/compose.yaml").read_text())


def test_the_wheel_builds_from_what_dockerignore_lets_through(tmp_path):
    context = tmp_path / "context"
    for name in re.findall(r"^!(.*)", (PROJECT / ".dockerignore").read_text(), re.MULTILINE):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        if (PROJECT / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(PROJECT / name, context / name, symlinks=True, ignore=ignore)
        elif (PROJECT / name).exists():
            shutil.copy(PROJECT / name, context / name)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    built = subprocess.run(build, cwd=context, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        tops = {name.partition("/")[0] for name in wheel.namelist()}
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    assert tops >= set(settings["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"])


def test_both_commands_listen_where_freqtrade_calls():
    urls = (PROJECT / "examples/compose/urls.json").read_text()
    in_the_image = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    for name, *flags in (in_the_image, COMPOSE["services"]["guardian"]["command"]):
        given = guard.make_context(name, flags).params
        assert (name, given["listen"]) == ("guard", "0.0.0.0")
        called = f"{given['allow_host'][0]}:{given['port']}"
        assert set(re.findall(r"://([^/\"]+)", urls)) == {called}


def test_freqtrade_has_neither_the_home_nor_the_password_and_no_port_is_published():
    bot = COMPOSE["services"]["freqtrade"]
    sources = {volume.partition(":")[0] for volume in bot["volumes"]}
    assert sources == {"./user_data", "../freqtrade.json", "./urls.json"}
    assert bot["secrets"] == ["client.json"]
    assert all(COMPOSE["networks"][name]["internal"] for name in bot["networks"])
    assert not any("ports" in service for service in COMPOSE["services"].values())
    joined = COMPOSE["services"]["guardian"]["networks"]
    assert {COMPOSE["networks"][name]["driver"] for name in joined} == {"bridge"}
