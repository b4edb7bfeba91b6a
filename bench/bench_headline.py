"""Loss, zlib, Min-K%, Min-K%++, ReCaLL and the gradient norm together, beside the baseline."""

import numpy as np
import pyarrow as pa

from bench.baseline import Plain
from bench.bench_attacks import forward_flops
from bench.measure import best_seconds
from bench.scoring import SINGLE_PASS, best_matrix_rate, pile_texts, time_attacks

CASES = [("EleutherAI/pythia-70m", 32), ("EleutherAI/pythia-160m", 8)]


def main():
    shots = pile_texts(62, 12, 900)
    for model, count in CASES:
        plain, texts, expected = Plain(model), pile_texts(128, count, 1200), []

        def by_hand(text, plain=plain):
            scores = plain.single_pass(text)
            after = plain.tokens(text, "".join(shots)).likelihood
            return [*scores.values(), after / scores["loss"], plain.gradient(text)]

        by_hand("A first text, so that nothing is measured cold.")
        plain_seconds = best_seconds(lambda: expected.extend(map(by_hand, texts)), 1)  # noqa: B023
        seconds, scores, facts = time_attacks(
            texts,
            model,
            f"{SINGLE_PASS},recall,gradient",
            device="cpu",
            shots=pa.table({"text": shots}),
        )
        # Forward and backward over each text, and forward again after the shots.
        tokens = sum(len(plain.tokenizer.encode(text)) for text in texts)
        lead = facts["tokens"]["computed"] - 2 * tokens
        work = (2 * tokens + lead) * forward_flops(plain, 90) + tokens * forward_flops(
            plain, lead + 90
        )
        print(
            f"{model}, {count} texts of 128 words: {seconds / count:.3f} s a text, "
            f"{work / seconds / best_matrix_rate():.0%} of the limit; plain "
            f"{plain_seconds / count:.3f}, {plain_seconds / seconds:.2f}x; scores within "
            f"{np.abs(scores.T / expected - 1).max():.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
