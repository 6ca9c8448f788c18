"""Redraw the README's picture from the real output: ``python docs/images/draw_compare.py``."""

import subprocess
import sys
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

LINE_HEIGHT = 18

with TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "riskzoo_core", "compare"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout

lines = ["$ riskzoo compare", *output.rstrip().splitlines()]
height = LINE_HEIGHT * len(lines) + 24
texts = [
    f'<text x="16" y="{26 + LINE_HEIGHT * place}" xml:space="preserve" '
    f'fill="{"#7ee2a8" if line.startswith(("*", "$")) else "#dfe3e8"}">{escape(line)}</text>'
    for place, line in enumerate(lines)
]
Path(__file__).with_name("compare.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="670" height="{height}" font-size="13" '
    'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">\n'
    '<rect width="100%" height="100%" rx="8" fill="#1c2128"/>\n' + "\n".join(texts) + "\n</svg>\n",
    "utf-8",
)
