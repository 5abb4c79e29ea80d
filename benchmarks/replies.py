"""How often the reply parser reads a recorded reply as its label.

The parser was written from the even rows; the odd rows are held out.
"""

from benchmarks.data import data_dir, rows
from metamesh.confidence.replies import parse_reply


def main() -> None:
    folder = data_dir() / "confidence"
    print(f"{'file':<12} {'rows':<9} {'replies':>7} {'as label':>9} {'None':>5} {'other':>5}")
    for name in ("raw_replies", "stated"):
        recorded = rows(folder / f"{name}.jsonl.gz")
        for part, chosen in (("all", recorded), ("held out", recorded[1::2])):
            pairs = [
                (parse_reply(row["raw_text"]), row["confidence"])
                for row in chosen
                if row.get("raw_text") and row.get("confidence") is not None and "lsat" not in row["dataset"]
            ]
            unread = sum(read is None for read, _ in pairs)
            other = sum(read is not None and abs(read - label) > 1e-6 for read, label in pairs)
            share = 1 - (unread + other) / len(pairs)
            print(f"{name:<12} {part:<9} {len(pairs):>7} {share:>9.2%} {unread:>5} {other:>5}")


if __name__ == "__main__":
    main()
