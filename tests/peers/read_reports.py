"""Reads the serving example's reports with PyTorch's viewer and Prometheus's parser. Usage: read_reports.py EXAMPLE"""

import pickle
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from torch.cuda import _memory_viz as viz

with tempfile.TemporaryDirectory() as folder:
    said = subprocess.run([sys.argv[1], folder], check=True, capture_output=True, text=True).stdout
    snapshot = pickle.loads(Path(folder, "memory.pickle").read_bytes())
    families = {
        family.name: family for family in text_string_to_metric_families(Path(folder, "metrics.txt").read_text())
    }

in_ram, on_drive = map(int, re.search(r"(\d+) bytes in RAM, (\d+) on the drive", said).groups())
by_memory = Counter()
for line in viz.memory(snapshot, format_flamegraph=lambda lines: lines).splitlines():
    stack, size = line.rsplit(" ", 1)
    by_memory[re.search(r"memory:0:(\w+)", stack)[1]] += int(size)
assert by_memory == {"host": in_ram, "drive": on_drive}, by_memory
for total in "total_reserved", "total_allocated":
    assert f"{total}: {viz.Bytes(in_ram + on_drive)!r}" in viz.segsum(snapshot)
assert "table:0:items" in viz.segments(snapshot, format_flamegraph=lambda lines: lines)
assert "cudaFree" in viz.trace(snapshot)
assert viz.trace_plot(snapshot) and viz.segment_plot(snapshot)
signs = {"alloc": 1, "free_completed": -1}
held = [sum(signs.get(event["action"], 0) * event["size"] for event in trace) for trace in snapshot["device_traces"]]
assert held == [in_ram, 0, on_drive], held

requests = int(re.search(r"after (\d+) requests", said)[1])
assert [sample.value for sample in families["embshard_lookups"].samples] == [requests]
buckets = [sample.value for sample in families["embshard_lookup_seconds"].samples if "le" in sample.labels]
assert buckets == sorted(buckets) and buckets[-1] == requests
hits = {sample.labels["tier"]: sample.value for sample in families["embshard_tier_hits"].samples}
assert hits == {tier: int(count) for tier, count in re.findall(r"(\w+): (\d+) hits", said)}
print(f"PyTorch's viewer finds our {in_ram + on_drive} bytes, and Prometheus's parser our {requests} requests")
