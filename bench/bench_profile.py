"""Where the time of a model pass goes on the CPU, which is what keeps it from the matrix limit."""

import resource
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from unittest.mock import patch

import pyarrow as pa

from bench.bench_sampling import MODEL, WORDS, halves
from bench.scoring import SINGLE_PASS, best_matrix_rate, pile_texts, time_attacks
from miaforge.evaluate.backends.local import attention, gradients, head, products
from miaforge.evaluate.backends.local.backend import TransformersBackend
from miaforge.evaluate.backends.local.picking import Picker
from miaforge.evaluate.backends.local.shared_prompts import SharedPrompts
from miaforge.evaluate.models.checkpoints import resolve
from miaforge.evaluate.models.tokenizing import Encoder
from miaforge.evaluate.options import Compute, Reading

PRODUCTS = "products with weights"
PARTS = [
    (PRODUCTS, products.PackedProduct, "__call__"),
    ("forward attention", attention, "attend_by_head"),
    ("forward attention", attention, "sdpa_attention_forward"),
    ("forward attention", SharedPrompts, "attend"),
    ("sums over logits", head, "sums_of_tile"),
    ("each text's own gradient", gradients, "_gram"),
    ("drawing tokens", Picker, "_weigh"),
    ("drawing tokens", Picker, "_draw"),
]


class Profile(ExitStack):
    """Adds up the time in each of `PARTS`, from `start` on."""

    def start(self, *_):
        self.seconds, self.flops = Counter(), 0
        self._system_seconds = resource.getrusage(resource.RUSAGE_SELF).ru_stime
        for part, owner, name in PARTS:
            self.enter_context(patch.object(owner, name, self._timed(part, getattr(owner, name))))

    def _timed(self, part, function):
        def timed(*arguments, **options):
            started = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds[part] += time.perf_counter() - started
            if part == PRODUCTS:
                self.flops += 2 * result.numel() * arguments[1].shape[-1]
            return result

        return timed

    def show(self, job, total):
        in_system = resource.getrusage(resource.RUSAGE_SELF).ru_stime - self._system_seconds
        shares = {**self.seconds, "the rest": total - self.seconds.total()}
        listed = ", ".join(f"{part} {seconds / total:.0%}" for part, seconds in shares.items())
        rate = self.flops / self.seconds[PRODUCTS] / best_matrix_rate()
        print(
            f"{job}, {total:.1f} s: {listed}. The products run at {rate:.0%} of the best rate. "
            f"The system spends {in_system:.1f} s of CPU time, mostly on new memory.",
            flush=True,
        )


def main():
    if products.fastest_cpu_product() is not products.onednn_product:
        print("This profile is for processors on which oneDNN is the faster kernel.")
        sys.exit()
    shots = {"shots": pa.table({"text": pile_texts(62, 12, 900)})}
    jobs = {
        "Single pass, 128 words": (pile_texts(128, 80, 2000), SINGLE_PASS, {}),
        "Single pass, 900 words": (pile_texts(900, 12, 200), SINGLE_PASS, {}),
        "Six attacks": (pile_texts(128, 40, 2100), f"{SINGLE_PASS},recall,gradient", shots),
    }
    for job, (texts, attacks, options) in jobs.items():
        with Profile() as profile:
            seconds = time_attacks(texts, MODEL, attacks, profile.start, device="cpu", **options)[0]
            profile.show(job, seconds)
    checkpoint = resolve(MODEL)
    draws = list(halves(Encoder(checkpoint, Reading()), pile_texts(WORDS, 12, skip=2200)))
    backend = TransformersBackend(checkpoint, Compute(device="cpu"))
    with closing(backend), Profile() as profile:
        samples = backend.sample(draws)
        profile.start()
        started = time.perf_counter()
        list(samples)
        profile.show("Sampling", time.perf_counter() - started)


if __name__ == "__main__":
    main()
