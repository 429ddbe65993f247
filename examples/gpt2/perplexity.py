"""Gives GPT-2's perplexity on a text, with its token table in FP32, INT4 and tight INT4, cut into rows of 128.

Run it with `./dev perplexity [TEXT]`. The default text is the start of the Python language reference.
"""

import argparse
import math
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

MODEL = "openai-community/gpt2"
ROW, WINDOW = 128, 512


def as_served(tool: str, table: torch.Tensor, precision: str) -> torch.Tensor:
    rows = table.reshape(-1, ROW)
    with tempfile.TemporaryDirectory() as folder:
        source, batch, out = (f"{folder}/{name}.safetensors" for name in ("rows", "batch", "out"))
        save_file({"rows": rows}, source)
        save_file({"indices": torch.arange(len(rows)), "offsets": torch.arange(len(rows) + 1)}, batch)
        subprocess.run([tool, "lookup", source, "--precision", precision, "--batch", batch, "--out", out], check=True)
        return load_file(out)["output"].reshape(table.shape).clone()


def loss_of(states: torch.Tensor, head: torch.Tensor, tokens: torch.Tensor) -> float:
    return float(torch.nn.functional.cross_entropy(states[:-1] @ head.T, tokens[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", help="the embshard command")
    parser.add_argument("text", type=Path, nargs="?")
    parser.add_argument("--windows", type=int, default=12, help=f"how many times {WINDOW} tokens to take, at most")
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8-sig") if arguments.text else " ".join(topics.values())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()), verbose=False).input_ids)
    windows = [window for window in tokens.split(WINDOW)[: arguments.windows] if len(window) == WINDOW]
    if not windows:
        parser.error(f"the text has {len(tokens)} tokens, and needs {WINDOW}")
    torch.set_grad_enabled(False)
    model = AutoModel.from_pretrained(MODEL).eval()
    exact = model.get_input_embeddings().weight.detach()

    print(f"{len(windows) * WINDOW} tokens. GPT-2 also uses its token table as its output layer.")
    print("precision   RMS error  perplexity: as the input alone  as both")
    for precision in "fp32", "int4", "int4_tight":
        table = as_served(arguments.tool, exact, precision)
        alone = both = 0.0
        for window in windows:
            states = model(inputs_embeds=table[window].unsqueeze(0)).last_hidden_state[0]
            alone += loss_of(states, exact, window) / len(windows)
            both += loss_of(states, table, window) / len(windows)
        error = float((table - exact).norm() / exact.norm())
        print(f"{precision:11} {error:9.2%} {math.exp(alone):31.2f} {math.exp(both):8.2f}")


if __name__ == "__main__":
    main()
