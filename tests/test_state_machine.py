"""Requests, clock steps, faults, crashes, overlapping leases and admin actions in any order, on a real database."""

import contextlib
import re
import shutil
import tempfile
from collections import Counter, defaultdict, namedtuple
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shopdoor.accounts import customers, links, requests
from shopdoor.monitoring import cards
from shopdoor.outbox import attempts
from shopdoor.outbox.leases import Lease
from shopdoor.sending import maintenance
from shopdoor.sending.dispatch import Dispatcher
from shopdoor.transports import transport_for
from shopdoor.transports.contract import Reason, Result
from tests.support.shop import StillShop

ADDRESSES = ["ann@example.com", "bob@example.com"]
WAIT = 300_000
# What the transport reports, and whether it took the mail.
FATES = [
    (Result("unknown", Reason.TIMEOUT), True),
    (Result("unknown", Reason.DROPPED), False),
    (Result("accepted"), True),
    (Result("not_sent", Reason.BUSY), False),
    (Result("not_sent", Reason.RECIPIENT), False),
    (Result("not_sent", Reason.SENDER), False),
]
picks = st.integers(0, 5)


class Outbox(RuleBasedStateMachine):
    options = None

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.shop = StillShop(self.folder / "home", **self.options)
        self.home, self.db = self.shop.home, self.shop.home.db
        self.transport = transport_for(self.home.settings)
        self.runs, self.in_flight, self.inbox = [], [], []
        self.leases = {}
        self.tokens, self.versions = defaultdict(set), defaultdict(set)
        self.told, self.outcomes, self.uses = {}, {}, Counter()

    def teardown(self):
        self.shop.close()
        shutil.rmtree(self.folder)

    def rows(self, sql, **values):
        with self.db.read() as tx:
            cursor = tx.execute(sql, **values)
            row = namedtuple("Row", [column[0] for column in cursor.description], rename=True)
            return [row(*each) for each in cursor]

    @initialize()
    def begin(self):
        for address in ADDRESSES:
            self.ask(address, True)
        self.start_run()

    @rule(address=st.sampled_from([*ADDRESSES, "stranger@example.com"]), signup=st.booleans())
    def ask(self, address, signup):
        self.shop.ask(address, signup and address in ADDRESSES)

    @rule(seconds=st.sampled_from([301, 16, 61, 31, 1, -3, 3300, 80_000]), then_run=st.booleans())
    def time_passes(self, seconds, then_run):
        self.shop.skip(seconds)
        if then_run:
            self.start_run()

    @rule()
    def start_run(self):
        lease = Lease(self.home.settings.lease_seconds)
        run = Dispatcher(self.home, self.transport, lease, looked_up=lambda attempt, since: True)
        with self.db.write() as tx:
            maintenance.repair_clock(tx)
            lease.take(tx)
        if lease.id:
            self.leases[run] = lease
            self.runs = [*self.runs[-2:], run]
            maintenance.sweep(self.home)
            run.replan()
            self.claim(len(self.runs) - 1)

    @precondition(lambda self: self.runs)
    @rule(pick=picks)
    def claim(self, pick):
        run = self.runs[pick % len(self.runs)]
        with self.db.write() as tx:
            self.leases[run].expires_at = self.leases[run].renew(tx)
            claimed = run.claim(tx, 2, 5).claimed
        for claim in claimed:
            assert claim.intent.expires_at > tx.now, "a dead link is never mailed"
            self.tokens[claim.intent.id].add(tuple(re.findall(r"t=(\w+)", claim.mail.text)))
            self.versions[claim.mail.key].add(claim.mail)
            self.in_flight.append((run, claim))

    @precondition(lambda self: self.in_flight)
    @rule(pick=picks, fate=st.sampled_from(FATES), crash=st.sampled_from([False, False, False, True]))
    def finish(self, pick, fate, crash):
        run, claim = self.in_flight.pop(pick % len(self.in_flight))
        result, taken = fate
        if taken and not (self.transport.replay_window and claim.mail in self.inbox):
            self.inbox.append(claim.mail)
        if crash:
            self.runs = [other for other in self.runs if other is not run]
            self.in_flight = [each for each in self.in_flight if each[0] is not run]
            return
        self.told[claim.attempt_id] = result.outcome
        with self.db.write() as tx:
            run.record(tx, claim, result)

    @precondition(lambda self: self.in_flight)
    @rule(fate=st.sampled_from(FATES), seconds=st.sampled_from([301, 16, 200]))
    def finish_all_and_run_later(self, fate, seconds):
        while self.in_flight:
            self.finish(0, fate, False)
        self.time_passes(seconds, True)

    @precondition(lambda self: self.inbox)
    @rule(pick=picks, use=st.booleans())
    def follow_link(self, pick, use):
        for token in re.findall(r"t=(\w+)", self.inbox[-1 - pick % len(self.inbox)].text):
            with contextlib.suppress(links.DeadLink):
                link = links.open_link(self.home, token)
                assert link.intent.expires_at > self.shop.now()
                if use:
                    links.use_for_password(self.home, token, "a hash")
                    self.uses[token] += 1

    @rule(pick=picks, action=st.sampled_from(["resubmit", "dismiss", "send", "resubmit", "enable", "disable", "erase"]))
    def admin(self, pick, action):
        with self.db.write() as tx:
            account = customers.by_address(tx, ADDRESSES[pick % 2])
            if action in ("resubmit", "dismiss"):
                for attempt_id in tx.column("SELECT id FROM attempts ORDER BY id DESC LIMIT 2"):
                    attempts.decide(tx, attempt_id, 1, send_again=action == "resubmit")
            elif account and account.state != "stranger":
                if action == "send":
                    requests.send_link(tx, self.home, account, 1)
                else:
                    getattr(customers, action)(tx, account if action == "erase" else account.id, 1)

    @invariant()
    def one_link_for_each_intent_and_it_works_once(self):
        assert all(len(tokens) == 1 for tokens in self.tokens.values())
        assert all(len(versions) == 1 for versions in self.versions.values())
        assert set(self.uses.values()) <= {1}
        intents = self.rows("SELECT * FROM intents LEFT JOIN payloads ON intent_id = id")
        active = [(row.account_id, row.purpose) for row in intents if row.state == "active"]
        assert len(active) == len(set(active))
        assert all((row.state == "active") == (row.sealed is not None) for row in intents)
        audited = {row.intent_id for row in self.rows("SELECT intent_id FROM audit")}
        assert all(row.id in audited for row in intents if row.token_hash)

    @invariant()
    def outcomes_are_what_was_proved_and_never_change(self):
        attempts = self.rows("SELECT * FROM attempts")
        in_flight = [row.intent_id for row in attempts if row.outcome == "submitting"]
        assert len(in_flight) == len(set(in_flight))
        for row in attempts:
            if row.outcome != "submitting":
                assert row.outcome in ("unknown", self.told.get(row.id))
                assert self.outcomes.setdefault(row.id, row.outcome) == row.outcome
        counted = Counter(row.outcome for row in attempts)
        counts = self.shop.counts
        assert all(counts[outcome] == counted[outcome] for outcome in ("accepted", "not_sent", "unknown"))
        assert counts["intents"] == len(self.rows("SELECT * FROM intents WHERE mailed"))
        assert counts["redemptions"] == len(self.uses)

    @invariant()
    def an_unknown_goes_again_only_by_the_rules(self):
        for step in self.rows(
            """SELECT later.started_at - doubt.ended_at AS waited, later.mail = doubt.mail AS same_mail,
                      EXISTS (SELECT 1 FROM resolutions WHERE attempt_id = doubt.id
                              AND (admin_id OR kind NOT IN ('resubmitted', 'expired'))) AS excused
               FROM attempts doubt JOIN attempts later ON later.intent_id = doubt.intent_id AND later.id > doubt.id
               WHERE doubt.outcome = 'unknown' AND NOT later.replay"""
        ):
            assert step.excused or step.waited >= WAIT - 30_000  # less what the clock may have stepped back
            assert step.excused or not step.same_mail or self.home.settings.unknown_policy == "resubmit"
        unasked = self.rows(
            """SELECT count(*) AS times FROM attempts doubt JOIN resolutions ON attempt_id = doubt.id
               WHERE kind = 'resubmitted' AND admin_id IS NULL AND doubt.mail =
                   (SELECT mail FROM attempts WHERE intent_id = doubt.intent_id AND id > doubt.id ORDER BY id)
               AND NOT EXISTS (SELECT 1 FROM attempts WHERE intent_id = doubt.intent_id AND replay)
               GROUP BY intent_id, mail"""
        )
        assert all(row.times == 1 for row in unasked)

    @invariant()
    def no_mail_is_forgotten_and_the_caps_hold(self):
        assert not self.rows(
            """SELECT * FROM intents WHERE state = 'active' AND mailed AND due_at IS NULL AND NOT EXISTS
                   (SELECT 1 FROM attempts WHERE intent_id = intents.id
                                             AND (outcome <> 'not_sent' OR reason = 'recipient'))"""
        )
        assert all(mail.recipient in ADDRESSES for mail in self.inbox)
        assert not self.rows(
            """SELECT account_id FROM (SELECT account_id, min(started_at) AS at
                                       FROM attempts JOIN intents ON intents.id = intent_id
                                       WHERE outcome <> 'not_sent' AND token_hash NOT NULL AND account_id
                                       GROUP BY intent_id, mail)
               WHERE at > :now - 3500000 GROUP BY account_id HAVING count(*) > 10"""
        )

    @invariant()
    def the_cards_bound_the_copies_and_hold_no_token(self):
        with self.db.read() as tx:
            account = customers.by_address(tx, ADDRESSES[0])
            mails = cards.of_account(tx, self.home, account.id) if account else []
            kept = str([list(tx.tuples(f"SELECT * FROM {table}")) for table in ("attempts", "resolutions", "audit")])
        for card in mails:
            copies = sum(mail.key == card.intent.mail_key(card.mail) for mail in self.inbox)
            assert (card.state == "accepted") <= copies <= len(card.copies)
        told = str(mails)
        assert "example.com" not in kept
        assert not any(token in told + kept for (found,) in self.tokens.values() for token in found)


@pytest.mark.parametrize(
    "options",
    [{}, {"unknown_policy": "hold"}, {"transport": "resend", "api_key": "never-used", "api_url": "http://127.0.0.1"}],
    ids=["resubmit", "hold", "replay"],
)
def test_the_invariants_hold_after_every_step(options):
    quick = settings(
        max_examples=40,
        stateful_step_count=50,
        derandomize=True,
        phases=[Phase.generate],  # shrinking a failure would take minutes
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(type("Outbox", (Outbox,), {"options": options}), settings=quick)
