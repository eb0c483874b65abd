"""Made-up results of a score, as qfs._report.write_score() takes them."""


def candidate(label, megabytes, kld, **changes):
    return {
        "source": f"models/{label}",
        "label": label,
        "notes": [],
        "bytes": int(megabytes * 1e6),
        "bits": megabytes * 8 / 134.5,
        "perplexity": 14.8 * (1 + kld),
        "top1": 1 / (1 + kld**0.5 / 2),
        "kld": {"mean": kld, "error": kld / 20, "median": kld / 2, "p99": kld * 8, "max": kld * 40},
    } | changes


def score(*candidates, **changes):
    original = {"source": "org/model", "bytes": 269_000_000, "bits": 16.0, "perplexity": 14.8}
    return {"context": 512, "chunks": 12, "tokens": 3060, "original": original, "candidates": candidates} | changes
