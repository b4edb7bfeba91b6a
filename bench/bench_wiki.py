"""Wikipedia builds: requests a page, revisions a request, and dump reading beside a bare parser.

python -m bench.bench_wiki [COPIES]    the small dumps hold the real ones COPIES times
"""

import bz2
import lzma
import re
import shutil
import sys
import tempfile
from dataclasses import astuple
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import miaforge
from bench.measure import WORK, best_seconds, real_data, run_cli
from miaforge.builders.wiki.dump import Dump, find_dumps
from miaforge.builders.wiki.pages import Moments
from miaforge.builders.wiki.store import open_store
from tests.wiki.wiki_servers import MEDIAWIKI, serve_proxy, serve_wiki

NONMEMBER_DATE = "2022-01-01"
MOMENTS = Moments(None, "2016-12-31T23:59:59Z", "2021-12-31T23:59:59Z", None)
# Copies repeat their leads, so --pairs is never reached and every page is cleaned and compared.
OPTIONS = {"nonmember_date": NONMEMBER_DATE, "min_pairs": 1, "min_length_ratio": 0.0}


def real_dump(name):
    return lzma.decompress((real_data() / f"wiki/{name}.xml.xz").read_bytes())


def requests(folder):
    if not MEDIAWIKI.is_dir():
        sys.exit("install MediaWiki with .ci/install-mediawiki")
    xml = real_dump("snapshots")
    with serve_wiki(folder) as wiki, serve_proxy(wiki) as proxy:
        wiki.load(xml)
        runs = {
            "paper": {"recipe": "paper", "nonmember_date": NONMEMBER_DATE},
            "strict": {"nonmember_date": NONMEMBER_DATE},
            "cutoff": {"cutoff": "2021-12-31"},
        }
        for name, options in runs.items():
            proxy.asked.clear()
            built = miaforge.build_wiki_hard(
                folder / name, store=folder / f"{name}-store", **proxy.access, **options
            )
            pairs, drops = len(built.rows()) // 2, built.manifest.drops
            recent = pairs + sum(drops.values()) - drops["no recent edit"] - drops.get("list", 0)
            print(
                f"{name}: {pairs} pairs, {len(proxy.asked)} requests for {recent} pages with a "
                f"recent edit = {len(proxy.asked) / recent:.2f} a page (at most 1.3)"
            )
        proxy.asked.clear()
        miaforge.rebuild(folder / "paper", folder / "rebuilt", **proxy.access)
        print("rebuild: revisions a request:", [q["revids"].count("|") + 1 for q in proxy.asked])


def copied_dump(name, copies):
    """A real dump many times over under new page ids, as multistream bzip2 like Wikimedia's."""
    file = WORK / f"wiki-{name}-{copies}.xml.bz2"
    if not file.exists():
        head, *pages = real_dump(name).removesuffix(b"</mediawiki>\n").split(b"<page>")
        # Streams can be reused: only the short one with the page id changes between copies.
        cut = [re.split(rb"(?<=<id>)", page, maxsplit=1) for page in pages]
        bodies = [bz2.compress(body) for _, body in cut]
        with file.with_suffix(".tmp").open("wb") as out:
            out.write(bz2.compress(head))
            for copy in range(copies):
                for (start, _), body in zip(cut, bodies, strict=True):
                    out.write(bz2.compress(b"<page>%s%d" % (start, 1000 + copy)) + body)
            out.write(bz2.compress(b"</mediawiki>\n"))
        file.with_suffix(".tmp").rename(file)
    return file


def bare_parse(file):
    with bz2.open(file) as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.endswith(("}revision", "}page")):
                element.clear()


def read_dump(file, store, workers):
    shutil.rmtree(store, ignore_errors=True)
    with open_store(store, astuple(MOMENTS)) as kept:
        Dump(find_dumps(file), MOMENTS, kept, workers)


def build(file, folder):
    shutil.rmtree(folder, ignore_errors=True)
    miaforge.build_wiki_hard(folder / "out", dump=file, workers=1, recipe="paper", **OPTIONS)


def dumps(folder, copies):
    WORK.mkdir(parents=True, exist_ok=True)
    print("\nAs a share of the rate of bz2 and ElementTree on one core (reading: 70% or more)")
    for name in ("snapshots", "histories"):
        small, large = copied_dump(name, copies), copied_dump(name, 10 * copies)
        bare = best_seconds(partial(bare_parse, small), 2)
        reading = best_seconds(partial(read_dump, small, folder / "store", 1), 2)
        whole = best_seconds(partial(build, small, folder / "whole"), 2)
        print(
            f"{name}: bare {bare:.2f} s; in one process, reading {bare / reading:.0%}, "
            f"the whole build {bare / whole:.0%}"
        )
        flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in OPTIONS.items()]
        for file, scale in ((small, 1), (large, 10)):
            output = folder / file.name / "out"
            cost = run_cli(
                "build", "wiki-hard", "--dump", file, "--recipe=paper", *flags, "-o", output
            )
            print(
                f"  command line, all cores, {file.stat().st_size / 1e6:.0f} MB: "
                f"{cost.seconds:.1f} s, {scale * bare / cost.seconds:.0%}, "
                f"{cost.peak_mb:.0f} MB peak"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        requests(Path(scratch))
        dumps(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 1)
