"""The manual's steps, typed by an owner with sudo."""

import quopri
import re
import shlex
from pathlib import Path

import pytest

from shopdoor.database import SCHEMA_VERSION
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, wait_for

pytestmark = pytest.mark.machine
ANN, OLD, HOME = "ann@example.com", "her old password", "/var/lib/shopdoor/.shopdoor"
PLUGIN = "/var/lib/wordpress/wp-content/mu-plugins/shopdoor.php"
SITE = "/etc/apache2/sites-enabled/shop.conf"
ANSWERS = {"base-url": "https://shop.test/account", "shop-name": "Shop", "mail-from": "shop@example.com"}
ANSWERS |= {"smtp-host": "127.0.0.1", "smtp-port": "2525"}
OPTIONS = " ".join(f"--{name} {value}" for name, value in ANSWERS.items())
VENV, PIP = "sudo python3 -m venv /opt/shopdoor", "sudo /opt/shopdoor/bin/pip install"


def add_the_line(machine):
    machine.type(
        f"sudo sed -i '/<.VirtualHost>/i IncludeOptional /etc/shopdoor/*.apache' {SITE}",
        "sudo a2enmod -q proxy_http lua && sudo apache2ctl configtest && sudo systemctl restart apache2",
    )
    return ""


def submit(machine, page, **fields):
    """Fill in a form in a new browser, and return the shop's front page."""
    curl = "curl -sSL -b jar -c jar -e https://shop.test/"
    form = machine.run(f"rm -f jar; {curl} {shlex.quote('https://shop.test' + page)}")
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form)) | fields
    data = " ".join(f"--data-urlencode {shlex.quote(f'{name}={value}')}" for name, value in fields.items())
    machine.run(f"{curl} {data} {shlex.quote('https://shop.test' + page)}")
    return machine.run(f"{curl} https://shop.test/")


def signs_in(machine, password):
    return submit(machine, "/account/login?next=/wp-login.php", email=ANN, password=password) == "user ann"


def wordpress_admits(machine, password):
    return submit(machine, "/wp-login.php", log=ANN, pwd=password) == "user ann"


def reset_password(machine, password):
    """By a mail that cron's sender sends. Returns the link's token."""
    machine.run("rm -f mail/new/*")
    submit(machine, "/account/forgot-password", email=ANN)
    mail = wait_for(lambda: machine.run(f"sleep 1; grep -rl '^To: {ANN}' mail/new | xargs -r cat"), 150)
    link = re.search(r"/account/link\?t=(\w+)", quopri.decodestring(mail.encode()).decode(errors="replace"))
    submit(machine, link[0], password=password)
    return link[1]


def placed(machine):
    return machine.run("find /etc /usr/local /var/lib/wordpress /var/spool -iname '*shopdoor*'; getent passwd").split()


def test_from_a_wordpress_shop_to_shopdoor_and_back(machine):
    before = placed(machine)
    machine.type(VENV, f"{PIP} shopdoor")
    script = f"sudo /opt/shopdoor/bin/shopdoor install {OPTIONS} --admin {ADMIN} --shop-folder /usr/share/wordpress"
    assert "as www-data" in machine.type(f"{script} --dry-run") and placed(machine) == before

    def look_then_add_the_line():
        assert wordpress_admits(machine, OLD), "the shop is not touched until the pages can be reached"
        return add_the_line(machine)

    with machine.terminal("sudo /opt/shopdoor/bin/shopdoor install") as answer:
        answer("[/usr/share/wordpress]", "")
        answer("account pages", "https://shop.test/account")
        answer("Name of the shop", "Corner Shop")
        answer("Languages", "")
        answer("comes from", "shop@example.com")
        answer("How mail leaves", "")
        answer("SMTP host", "127.0.0.1")
        answer("SMTP port", "2525")
        answer("SMTP user", "")
        answer("as admin", ADMIN)
        answer("Go ahead", "y")
        answer("admin password", "password123")
        answer("admin password", PASSWORD)
        answer("Repeat", PASSWORD)
        assert "IncludeOptional /etc/shopdoor/*.apache" in answer("press Enter", look_then_add_the_line)
        assert "PROBLEM" not in answer("HEARTBEAT_URL and NOTIFY_URL to")
    assert ADMIN in machine.run("cat mail/new/*") and signs_in(machine, OLD)
    assert "$P$" not in machine.run("mariadb shop -e 'SELECT user_pass FROM wp_users WHERE ID = 2'")
    assert machine.run(r"grep -rlF '$P$B' /tmp /var/tmp /home /etc/shopdoor /var/lib/wordpress", status=1) == ""
    assert machine.run("find /var/lib/shopdoor ! -user shopdoor") == ""

    machine.type("sudo shopdoor backup /var/lib/shopdoor/x.zip", "sudo mv /var/lib/shopdoor/x.zip .")
    token = reset_password(machine, PASSWORD)
    machine.type("sudo shopdoor status", "sudo -u shopdoor shopdoor status", "sudo shopdoor install --yes")
    assert "stands" in machine.type("sudo shopdoor restore x.zip --yes")
    assert signs_in(machine, PASSWORD) and not signs_in(machine, OLD) and not wordpress_admits(machine, OLD)
    machine.type("sudo shopdoor new-key --yes", "sudo shopdoor upgrade")
    machine.run(f"systemctl stop shopdoor; curl -s https://shop.test/account/link?t={token}; systemctl start shopdoor")
    logs = machine.run("cat /var/log/apache2/*; journalctl")
    assert "GET /wp-login.php" in logs and token not in logs

    wait_for(lambda: machine.run("curl -s https://shop.test/account/health") == "ok\n")
    machine.type("sudo shopdoor uninstall --yes", "sudo systemctl restart apache2")
    assert wordpress_admits(machine, PASSWORD) and not wordpress_admits(machine, OLD)
    left = [line for line in placed(machine) if line not in before and line.startswith("/")]
    assert left == [PLUGIN.replace(".php", "-passwords.php")]
    assert machine.run(f"find {HOME}/*.sqlite3 /ran-as-root 2>/dev/null", status=1) == f"{HOME}/shopdoor.sqlite3\n"
    assert machine.run("systemctl is-active shopdoor", status=None) == "inactive\n"


def test_a_script_that_is_interrupted_runs_again_and_a_backup_moves_the_shop(machine):
    machine.type(VENV, f"{PIP} shopdoor")
    script = f"/opt/shopdoor/bin/shopdoor install --admin {ADMIN} --password-stdin --yes"
    first = f"{script} {OPTIONS} --shop-folder /usr/share/wordpress"
    for seconds in (1, 2, 3, 5):
        machine.type(f"sudo timeout -s KILL {seconds} {first}", stdin=PASSWORD, status=None)
    failed = machine.type(f"sudo {first}", stdin=PASSWORD, status=1)
    assert '"Reach the pages through your web server" failed' in failed and wordpress_admits(machine, OLD)
    add_the_line(machine)
    machine.type(f"sudo {first}", stdin=PASSWORD)
    assert signs_in(machine, OLD)

    machine.type("sudo shopdoor backup /var/lib/shopdoor/x.zip", "sudo mv /var/lib/shopdoor/x.zip .")
    machine.run("systemctl disable --now shopdoor; userdel -rf shopdoor", status=None)
    machine.run("rm -r /etc/shopdoor /etc/cron.d/shopdoor /etc/systemd/system/shopdoor.service")
    moved = machine.type(f"sudo {script} --restore x.zip --shop-folder /usr/share/wordpress", stdin=OTHER_PASSWORD)
    assert "cannot know" in moved and signs_in(machine, OLD)


def test_beside_a_django_shop(machine):
    def django_admits(password, name="ann"):
        return submit(machine, "/login/", username=name, password=password) == "user ann"

    def edit_settings(script):
        machine.run(f"cd /srv/shop; {script} store/settings.py; systemctl restart shop")
        wait_for(lambda: machine.run("curl -s https://shop.test/").startswith("user"))

    machine.run(Path(__file__).with_name("django.sh").read_text())
    add_the_line(machine)
    wait_for(lambda: django_admits(OLD))
    script = f"sudo /opt/shopdoor/bin/shopdoor install {OPTIONS} --admin {ADMIN} --password-stdin --yes"
    said = machine.type(VENV, f"{PIP} shopdoor", f"{script} --shop-folder /srv/shop", stdin=PASSWORD, status=None)
    assert "127.0.0.1:8001" in said and django_admits(OLD)

    change = f"user = User.objects.get(); user.set_password({PASSWORD!r}); user.save()"
    machine.run(f"cd /srv/shop; venv/bin/python manage.py shell -c {shlex.quote(change)}", user="shop")
    lines = re.findall(r"^    (.*shopdoor_django.*)", said, re.M)
    edit_settings(f"printf '%s\\n' {shlex.join(lines)} >>")
    machine.type("sudo shopdoor connect django")
    assert django_admits(PASSWORD, ANN) and not django_admits(OLD, ANN)
    wait_for(lambda: "(shop) CMD" in machine.run("sleep 1; journalctl -u cron"), 90)
    assert "PROBLEM" not in machine.type("sudo shopdoor doctor")

    reset_password(machine, OTHER_PASSWORD)
    machine.type("sudo shopdoor disconnect --yes")
    edit_settings("rm shopdoor_django.py; sed -i /shopdoor_django/d")
    assert django_admits(OTHER_PASSWORD) and not django_admits(PASSWORD)
    assert machine.run("find /ran-as-root /etc/cron.d/shopdoor-django 2>/dev/null", status=1) == ""


def test_a_machine_set_up_by_the_manual_of_1_1_upgrades_and_can_go_back(machine):
    variables = " ".join(f"SHOPDOOR_{name.upper().replace('-', '_')}={value}" for name, value in ANSWERS.items())
    export = "HTTP_HOST=shop.test php -r 'require \"/usr/share/wordpress/wp-load.php\"; Shopdoor\\export();'"
    machine.type(
        *(VENV, f"{PIP} shopdoor==1.1.0", "sudo ln -s /opt/shopdoor/bin/shopdoor /usr/local/bin/"),
        "sudo useradd --system --create-home --home-dir /var/lib/shopdoor shopdoor",
        f"sudo -u shopdoor {variables} shopdoor init --bind 127.0.0.1:8100",
        f"echo {PASSWORD} | sudo -u shopdoor shopdoor admin add {ADMIN} --password-stdin",
        f"sudo install -m 644 {HOME}/deploy/shopdoor.service /etc/systemd/system/",
        "sudo systemctl enable --now shopdoor",
        f"sudo crontab -u shopdoor {HOME}/deploy/crontab",
        f"sudo sed -i '/ServerName/a ProxyPass /account/ http://127.0.0.1:8100/account/ retry=0' {SITE}",
        "sudo a2enmod -q proxy_http && sudo systemctl restart apache2",
        "sudo -u shopdoor shopdoor connect wordpress >/dev/null && sudo systemctl restart shopdoor",
        f"sudo install -D -m 640 -g www-data {HOME}/deploy/shopdoor.php {PLUGIN}",
        f"sudo -u www-data {export} > customers.csv",
        "sudo install -m 600 -o shopdoor customers.csv /var/lib/shopdoor/",
        "sudo -u shopdoor shopdoor import /var/lib/shopdoor/customers.csv",
    )
    reset_password(machine, PASSWORD)
    assert signs_in(machine, PASSWORD)
    owners_files = "cat /etc/systemd/system/shopdoor.service /etc/apache2/sites-enabled/*; crontab -u shopdoor -l"
    before, old_plugin = machine.run(owners_files), machine.run(f"cat {PLUGIN}")

    said = machine.type(f"{PIP} --upgrade shopdoor", "sudo shopdoor upgrade")
    assert machine.run(owners_files) == before and machine.run(f"cat {PLUGIN}") != old_plugin
    assert machine.run("ls /etc/cron.d/shopdoor", status=2) and "PROBLEM" not in said
    assert signs_in(machine, PASSWORD) and wordpress_admits(machine, PASSWORD) and not wordpress_admits(machine, OLD)
    reset_password(machine, OTHER_PASSWORD)
    assert signs_in(machine, OTHER_PASSWORD)

    backup = re.search(r"The backup from before is (\S+)\.", said)[1]
    assert f"schema version {SCHEMA_VERSION}" in machine.type(
        f"{PIP} shopdoor==1.1.0", "sudo -u shopdoor shopdoor status", status=None
    )
    machine.type(
        "sudo systemctl stop shopdoor && sleep 65",
        f"sudo -u shopdoor shopdoor restore {backup} --yes",
        "sudo systemctl start shopdoor",
        f"sudo install -m 640 -g www-data {HOME}/deploy/shopdoor.php {PLUGIN}",
    )
    wait_for(lambda: signs_in(machine, PASSWORD))
    assert machine.run("test -e /ran-as-root", status=1) == ""
