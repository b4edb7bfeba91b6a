"""Defaults that the command line shows, kept apart so that showing them imports nothing."""

ATTACKS = "loss,zlib,min_k,min_k_pp"
TEXT_ATTACKS = "coverage,creativity,lcs_word,lcs_char"  # where only text comes back
# Unless attacks are named, giving an input adds the attack that uses it.
ATTACK_FOR_INPUT = {
    "reference": "reference",
    "shots": "recall",
    "member_shots": "con_recall",
    "corpus": "dc_pdd",
    "paraphraser": "de_cop",
}
CONCURRENCY = 8
MAX_REFUSED = 0.5
EXAMPLES = 2
PASSAGE_WORDS = 128
MAX_PASSAGES = 16
AUDIT_LEVEL = 0.01
EXPOSURES = 4
LEARNING_RATE = 5e-5
BATCH_SIZE = 8
