"""The plain overlap metrics: NLTK, sets and dynamic programming. Also the tests' oracle."""

from collections import Counter

from nltk.tokenize import casual_tokenize


def covered(words, others, n):
    """The positions of `words` inside an n-gram that `others` also has."""
    known = {tuple(others[at : at + n]) for at in range(len(others) - n + 1)}
    starts = (at for at in range(len(words) - n + 1) if tuple(words[at : at + n]) in known)
    return {at + offset for at in starts for offset in range(n)}


def coverage(words, others, n):
    return len(covered(words, others, n)) / max(len(words), 1)


def creativity(words, others, shortest=2, longest=12):
    return -sum(1 - coverage(words, others, n) for n in range(shortest, longest + 1))


def longest_common_run(first, second):
    longest, above = 0, [0] * (len(second) + 1)
    for one in first:
        row = [0] * (len(second) + 1)
        for at, other in enumerate(second):
            if one == other:
                row[at + 1] = above[at] + 1
                longest = max(longest, row[at + 1])
        above = row
    return longest


def rouge1_recall(suffix, sample):
    words = suffix.split()
    return (Counter(words) & Counter(sample.split())).total() / max(len(words), 1)


def four_metrics(suffix, samples):
    """For each sample: coverage by trigrams, creativity, and the word and character LCS."""
    words = casual_tokenize(suffix)
    return [
        (
            coverage(words, others, 3),
            creativity(words, others),
            longest_common_run(words, others),
            longest_common_run(suffix, sample),
        )
        for sample, others in zip(samples, map(casual_tokenize, samples), strict=True)
    ]
