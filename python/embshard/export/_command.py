"""Saves a PyTorch or TorchRec model's embedding tables, with their configuration, as one safetensors file.

    embshard-export my_package.models:load_ranker ranker.safetensors

calls `load_ranker()` for the model. From Python, `export(model, path)` does the same.
"""

import argparse
import importlib
import os
import sys

from . import export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODULE:FUNCTION", help="a function that returns the model")
    parser.add_argument("out", help="the safetensors file to write")
    arguments = parser.parse_args()
    module, _, function = arguments.model.partition(":")
    if not function:
        parser.error("name a function that returns the model, as in my_package.models:load_ranker")
    sys.path.insert(0, os.getcwd())
    model = getattr(importlib.import_module(module), function)()
    try:
        print("Exported", ", ".join(export(model, arguments.out)))
    except (ValueError, OSError) as refusal:
        sys.exit(f"embshard-export: {refusal}")
