"""Saves embedding tables as one safetensors file, which embshard reads.

    embshard-export my_package.models:load_ranker ranker.safetensors

calls `load_ranker()` for a PyTorch or TorchRec model, and saves its tables with their features and pooling.

    embshard-export checkpoint.pt model.safetensors

converts a .pt, .pth, .bin or .npz file, a folder of transformers, or one of torch.distributed.checkpoint.
From Python, `export(model, path)` and `convert(source, path)` of `embshard.export` do the same.
"""

import argparse
import importlib
import os
import signal
import sys
import warnings

from . import convert, export


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="embshard-export", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="SOURCE", help="a checkpoint, or a MODULE:FUNCTION that returns the model")
    parser.add_argument("out", help="the safetensors file to write")
    model = parser.add_argument_group("for a function")
    model.add_argument("--module", action="append", metavar="NAME", help="save only this module's tables; repeatable")
    files = parser.add_argument_group("for a checkpoint")
    files.add_argument(
        "--tensor", action="append", metavar="PATTERN", help="save only these, and their scales and such; repeatable"
    )
    files.add_argument("--key", help="the key that the state dict is under, such as ema")
    files.add_argument("--config", metavar="JSON", help="a description of the tables, to be saved in the file")
    return parser


def convert_files(arguments: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the draft is removed.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"embshard-export: warning: {message}", file=sys.stderr)
        try:
            names = convert(
                arguments.model, arguments.out, tensors=arguments.tensor, key=arguments.key, config=arguments.config
            )
        except ModuleNotFoundError as missing:
            sys.exit(f"embshard-export: reading '{arguments.model}' needs the Python package {missing.name}")
    print("Exported", ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else ""))


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    module, _, function = arguments.model.partition(":")
    is_checkpoint = os.path.lexists(arguments.model)
    if is_checkpoint and arguments.module:
        parser.error("--module is for a function; pick a checkpoint's tensors with --tensor")
    if not is_checkpoint and (not function.isidentifier() or "/" in module):
        parser.error(
            f"there is no file or folder '{arguments.model}'. Name one, or a function that returns the model, as in "
            "my_package.models:load_ranker"
        )
    if not is_checkpoint:
        if arguments.tensor or arguments.key or arguments.config:
            parser.error("--tensor, --key and --config are for a checkpoint; pick a model's tables with --module")
        sys.path.insert(0, os.getcwd())
        model = getattr(importlib.import_module(module), function)()
    try:
        if is_checkpoint:
            convert_files(arguments)
        else:
            print("Exported", ", ".join(export(model, arguments.out, modules=arguments.module)))
    except (ValueError, OSError) as refusal:
        sys.exit(f"embshard-export: {refusal}")
