"""Runs rdma-core's own test suite from Debian's python3-pyverbs, and writes each result to results.json."""

import gzip
import json
import os
import random
import subprocess
import sys
import unittest
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
OTHER_HARDWARE = ("mlx5", "efa", "cuda")


def unpack(folder):
    """Debian compresses the larger files."""
    folder.mkdir()
    for source in PACKAGED.glob("*.py*"):
        opener = gzip.open if source.suffix == ".gz" else open
        with opener(source, "rb") as packed:
            (folder / source.name.removesuffix(".gz")).write_bytes(packed.read())


def without_rdma_netlink(check_output):
    """Later releases ask `rdma link` for a port's interface, and turn to sysfs if it lists none."""
    return lambda command, **options: b"[]" if command[:2] == ["rdma", "link"] else check_output(command, **options)


class Results(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.passed = []

    def addSuccess(self, test):
        self.passed.append(test.id())


def main():
    folder = Path("tests").absolute()
    unpack(folder)
    sys.path[:0] = [str(folder), str(folder.parent)]
    # The raw-packet tests skip unless they are root, because Linux asks for that. The software card does not.
    os.geteuid = lambda: 0
    subprocess.check_output = without_rdma_netlink(subprocess.check_output)
    random.seed(0)

    from args_parser import parser

    parser.parse_args()
    names = sorted(path.stem for path in folder.glob("test_*.py"))
    names = [f"tests.{name}" for name in names if not any(word in name for word in OTHER_HARDWARE)]
    results = Results()
    unittest.defaultTestLoader.loadTestsFromNames(names).run(results)
    summary = {
        "passed": results.passed,
        "skipped": {test.id(): reason for test, reason in results.skipped},
        "failed": {test.id(): trace for test, trace in results.errors + results.failures},
    }
    Path("results.json").write_text(json.dumps(summary))


main()
