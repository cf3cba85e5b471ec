"""One sender run, which cron starts every minute. Installed, it is `shopdoor send`.

A run takes one lease, settles what earlier runs left unknown, and submits what is due, committing
each attempt first. shopdoor/sending/run.py is the loop, and plan.py beside it holds the rules.
"""

from shopdoor.cli.running import send

if __name__ == "__main__":
    send()
