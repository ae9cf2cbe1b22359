#!/usr/bin/env python3
"""Record where each maker's own pattern cuts some texts, so that `make test` needs none of their packages."""

import importlib
import json
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
TEXTS = [
    "They'LL say I've HTTPServer's camelCaseName, won't they?",
    "1234567 mills at $5,000.25 or ½ ١٢٣٤",
    "if (a) {\r\n\n    x = y;//\n/z\t\t}  \n  end",
    "पानी नहर में น้ำไหล q\u0323\u0308 !\u0301",
    "Вода ТЕЧЁТвниз 水は流れ。👍🏽\u3000\xa0x",
]
ALIASES = {"llama3": "llama-bpe", "smaug-bpe": "llama-bpe", "pixtral": "tekken", "deepseek-r1-qwen": "qwen2"}
ALIASES |= {"stablelm2": "qwen2"}  # its tokenization_arcade100k.py spells the same pattern


def main() -> None:
    sys.path.insert(0, str(TESTS))
    regex = importlib.import_module("regex")
    patterns = {name: read() for name, read in importlib.import_module("support.real_tokenizers").PATTERNS.items()}
    patterns |= {alias: patterns[name] for alias, name in ALIASES.items()}
    rows = [[name, regex.findall(pattern, text)] for name, pattern in patterns.items() for text in TEXTS]
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (TESTS / "text" / "recorded_splits.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
