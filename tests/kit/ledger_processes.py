"""What the processes of the ledger's tests do. A reply has *left* once `Run.ask` has returned it."""

import itertools
import json
import resource

from dsml_flower.disclosure.rule import Refusal
from dsml_flower.site.ledger.account import LedgerRefusal
from kit.ledgers import opened

N_STEPS = 4


def replies_from(folder, first_study, size):
    for study in itertools.count(first_study):
        run = opened([folder], str(study))
        for step in range(N_STEPS):
            yield study, step, run.ask(folder, step, size=size)


def spend_for_ever(folder, first_study, record, has_begun):
    opened([folder])  # This does the slow imports, so that the kill falls among the writes.
    has_begun.set()
    with record.open("ab", buffering=0) as file:
        for study, step, values in replies_from(folder, first_study, size=2000):
            file.write(json.dumps([study, step, values[:2]]).encode() + b"\n")


def spend_within(folder, limit, outcomes):
    """Spend until a file would pass `limit` bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    left = []
    try:
        for reply in replies_from(folder, 0, size=500):
            left.append(reply)
    except LedgerRefusal as refusal:
        outcomes.put((left, refusal.rule))


def race(folder, run, start, replies):
    start.wait()
    try:
        replies.put([run.ask(folder, step) for step in range(N_STEPS)])
    except Refusal as refusal:
        replies.put(str(refusal))
