"""Starts moeprobe's routing hook, then gives way to the sitecustomize that this one shadows."""

import os
import sys


def _start_hook() -> None:
    try:
        from moeprobe_hook import imports

        imports.watch()
    except Exception:  # noqa: BLE001 - the program runs on, and moeprobe says that it saw nothing
        return


def _give_way() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start_hook()
_give_way()
