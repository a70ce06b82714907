"""Loaded by every process that these tests start, where pytest's socket guard does not reach."""

import os
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        # Airflow looks up this machine's own name for its logs, and does without the answer.
        if host != os.uname().nodename:
            with Path(os.environ["REFUSED_HOSTS"]).open("a") as refused:
                refused.write(f"{event} {host!r}\n")
        raise OSError(f"{host} is not on loopback")


def sign_in_as_nobody(module):
    from google.auth.credentials import AnonymousCredentials

    module.default = lambda *_, **__: (AnonymousCredentials(), None)


def poll_sooner(module):
    module.POLL_SECONDS = 1


PATCHES = {"google.auth": sign_in_as_nobody, "criteo_airflow.runners.remote": poll_sooner}


class PatchOnImport(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name not in PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            PATCHES[name](module)

        spec.loader.exec_module = load_and_patch
        return spec


sys.addaudithook(stay_on_loopback)
if "FAKE_DATAFLOW" in os.environ:
    sys.meta_path.insert(0, PatchOnImport())
