"""The Flower app that `new` writes."""

import re
import shutil
import tomllib
from importlib.metadata import version
from pathlib import Path

import tomli_w

from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import to_toml
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically

_SERVER = '''\
"""The coordinator's side. Every setting is in study.toml."""

from pathlib import Path

from dsml_flower import server_app_for

app = server_app_for(Path(__file__).with_name("study.toml"))
'''
_CLIENT = '''\
"""A site's side. Its data, output folder and policy come from its own site.toml, never from this app."""

from dsml_flower.clients import client_app

app = client_app
'''
# Without a list, Flower sends every site any JSON, YAML, TOML or Markdown file that lies in the folder.
_SENT_TO_SITES = ["/study.toml", "/study_server.py", "/study_client.py"]
_IGNORED = """\
# Older releases of Flower pay no heed to fab-include, and send the sites whatever this file does not hide.
# To send another file, name it both here and in pyproject.toml.
/*
""" + "".join(f"!{path}\n" for path in ["/.gitignore", "/pyproject.toml", *_SENT_TO_SITES])
_HINTS = {
    "label": '# label = "disease"  # the column that holds the class\n',
    "expected-sites": '# expected-sites = ["leeds", "bern"]  # the names in the sites\' site.toml files\n',
}


def write_app(folder: Path, study: Study) -> None:
    """Write a Flower app for the study in `folder`. No existing file is overwritten."""
    name = folder.resolve().name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,31}", name):
        raise InputError(
            "Flower needs the folder's name to start with a letter, and to have at most 32 letters, digits and "
            "hyphens. Choose a name such as heart-study."
        )
    project = {
        "project": {
            "name": name.lower(),
            "version": "1.0.0",
            "description": "A dsml-flower study",
            "license": "Apache-2.0",
        },
        "tool": {
            "flwr": {
                "app": {
                    "publisher": "consortium",
                    "fab-include": _SENT_TO_SITES,
                    "components": {"serverapp": "study_server:app", "clientapp": "study_client:app"},
                    "config": {"out": str(folder.resolve() / "results")},
                }
            }
        },
    }
    settings = study.to_settings()
    contents = {
        "pyproject.toml": f"# No dependencies: every machine installs dsml-flower {version('dsml-flower')} itself.\n"
        + tomli_w.dumps(project),
        "study.toml": to_toml(settings) + "".join(hint for key, hint in _HINTS.items() if key not in settings),
        "study_server.py": _SERVER,
        "study_client.py": _CLIENT,
        ".gitignore": _IGNORED,
    }
    for file_name in contents:
        if (folder / file_name).exists():
            raise InputError(f"{folder / file_name} exists already. Edit that study, or choose another folder.")
    write_atomically({folder / name: text.encode() for name, text in contents.items()})


def without_bystanders(folder: Path, scratch: Path) -> Path:
    """Return a copy of the app with only the files in `fab-include`, whatever its .gitignore and Flower's release.

    An app whose list is gone, or holds more than plain paths, is its author's own and goes to Flower as it is.
    """
    try:
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        included = project["tool"]["flwr"]["app"]["fab-include"]
        names = ["pyproject.toml", *(path.removeprefix("/") for path in included)]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return folder
    if not all((folder / name).is_file() and ".." not in name and not Path(name).is_absolute() for name in names):
        return folder
    copy = scratch / folder.name  # Flower checks the folder's name
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
    return copy
