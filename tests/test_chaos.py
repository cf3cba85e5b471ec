from tests.support.chaos import run_chaos


def test_a_short_chaos_run(shop, server):
    report = run_chaos(shop, server, intents=300, seconds=12, seed=3)
    assert set(report["faults"].values()) == {0}, report
    assert report["counts"]["unknown"] >= report["extra copies"] > 0
    assert report["counts"]["not_sent"] > 0
    assert shop.sql("PRAGMA integrity_check") == [("ok",)]
