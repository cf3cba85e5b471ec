"""Real WordPress and Django shops on loopback, with one interface. The benchmark times them too.

Each has a front page that gives {"user", "email", "orders", "basket"} as JSON, and puts ?add=ITEM in the basket.
"""

import getpass
import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.shop import environment, free_port, is_listening, program, running, wait_for


class Site:
    def __init__(self, folder):
        self.folder, self.port, self.stack = Path(folder), free_port(), ExitStack()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.stack:
            self.set_up()
            self.stack = self.stack.pop_all()

    def run(self, *command):
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, env=environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, *command):
        log = self.stack.enter_context((self.folder / "server.log").open("a"))
        return self.stack.enter_context(running(command, cwd=self.folder, stdout=log, stderr=log))

    def connect(self, shop, shopdoor_port):
        """Write the bridge and install it. Serve Shopdoor after this, since it may set SHOP_KEY."""
        done = shop.cli("connect", self.name, "--bind", f"127.0.0.1:{shopdoor_port}")
        assert done.returncode == 0, done.stderr
        self.install(shop.path / "deploy" / self.bridge)
        return done.stdout

    def close(self):
        self.stack.close()


class WordPress(Site):
    name, bridge = "wordpress", "shopdoor.php"
    CONFIG = """<?php
        define('DB_NAME', 'shop'); define('DB_USER', 'root'); define('DB_PASSWORD', '');
        define('DB_HOST', 'localhost:' . __DIR__ . '/db.sock'); define('DB_CHARSET', 'utf8mb4');
        define('WP_HOME', '%s'); define('WP_SITEURL', WP_HOME);
        define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);
        define('AUTOMATIC_UPDATER_DISABLED', true);
        define('WP_DEBUG', true); define('WP_DEBUG_DISPLAY', false); define('WP_DEBUG_LOG', __DIR__ . '/server.log');
        $table_prefix = 'shop_';
        require_once ABSPATH . 'wp-settings.php';"""
    OFFLINE = """<?php
        add_filter('pre_http_request', fn() => new WP_Error('offline', 'offline'));
        add_filter('pre_wp_mail', fn($_, $mail) => !error_log("mail: {$mail['subject']}"), 10, 2);
        add_filter('pre_option_show_avatars', '__return_zero');
        add_action('init', fn() => register_post_type('sale', ['delete_with_user' => true]));"""
    FRONT_PAGE = """<?php
        $user = wp_get_current_user();
        $basket = $_GET['add'] ?? $_COOKIE['basket'] ?? '';
        setcookie('basket', $basket);
        echo json_encode([
            'user' => $user->ID ?: null, 'email' => $user->user_email ?: null, 'basket' => $basket,
            'orders' => $user->ID ? count(get_posts(['post_type' => 'sale', 'author' => $user->ID])) : 0,
            'nonce' => wp_create_nonce('wp_rest'), 'logout' => html_entity_decode(wp_logout_url()),
        ]);"""

    source = Path("/usr/share/wordpress")

    def set_up(self):
        source = self.source
        self.php, database, installer = program("php"), program("mariadbd"), program("mariadb-install-db")
        if not source.exists():
            pytest.skip("wordpress is not installed")
        for script in source.glob("*.php"):
            shutil.copy(script, self.folder)
        shutil.copytree(source / "wp-admin", self.folder / "wp-admin", ignore_dangling_symlinks=True)
        (self.folder / "wp-includes").symlink_to(source / "wp-includes")
        for name, text in {
            "wp-config.php": self.CONFIG % self.origin,
            "wp-content/mu-plugins/offline.php": self.OFFLINE,
            "wp-content/themes/plain/index.php": self.FRONT_PAGE,
            "wp-content/themes/plain/style.css": "/* Theme Name: Plain */",
        }.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        options = [
            "--no-defaults",
            f"--datadir={self.folder}/db",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=8M",
        ]
        self.run(installer, *options, "--auth-root-authentication-method=normal", "--skip-test-db")
        (self.folder / "db/shop").mkdir()
        socket = self.folder / "db.sock"
        self.start(database, *options, f"--socket={socket}", "--skip-networking", f"--user={getpass.getuser()}")
        wait_for(socket.exists)
        self.evaluate(
            """require ABSPATH . 'wp-admin/includes/upgrade.php';
               wp_install('Corner Shop', 'owner', 'owner@example.com', false, '', wp_generate_password());
               switch_theme('plain'); update_option('permalink_structure', '');""",
            before="define('WP_INSTALLING', true);",
        )
        self.start(
            self.php, "-d", "opcache.enable_cli=1", "-d", "opcache.revalidate_freq=0", "-q", "-S", self.origin[7:]
        )
        wait_for(lambda: is_listening(self.port))

    def evaluate(self, code, *args, before=""):
        host = f"$_SERVER['HTTP_HOST'] = '{self.origin[7:]}';"
        return self.run(self.php, "-r", f"{host} {before} require 'wp-load.php'; {code}", "--", *args)

    def install(self, file):
        shutil.copy(file, self.folder / "wp-content/mu-plugins")

    def disconnect(self):
        (self.folder / "wp-content/mu-plugins" / self.bridge).unlink(missing_ok=True)

    def export(self):
        return self.evaluate(r"Shopdoor\export();")

    def follow_changes(self):
        self.evaluate("wp_next_scheduled('shopdoor_follow') or exit(1); do_action('shopdoor_follow');")

    def add_user(self, email, password, staff=False):
        """With one order. WordPress hashes a password as a form posts it: with backslashes."""
        code = """[, $user_email, $user_pass, $role] = wp_slash($argv);
            echo $id = wp_insert_user(compact('user_email', 'user_pass', 'role') + ['user_login' => uniqid()]);
            wp_insert_post(['post_type' => 'sale', 'post_title' => 'x', 'post_status' => 'publish',
                            'post_author' => $id]);"""
        return int(self.evaluate(code, email, password, "editor" if staff else "subscriber"))

    def promote(self, user):
        self.evaluate(f"get_userdata({user})->set_role('administrator');")

    def accepts_password(self, user, password):
        code = f"echo (int) !is_wp_error(wp_authenticate(get_userdata({user})->user_login, wp_slash($argv[1])));"
        return self.evaluate(code, password) == "1"

    def state(self):
        """Each user's address, and the number of orders."""
        users = "wp_list_pluck(get_users(), 'user_email', 'ID')"
        emails, orders = json.loads(self.evaluate(f"echo json_encode([{users}, wp_count_posts('sale')->publish]);"))
        return {int(user): email for user, email in emails.items()}, int(orders)

    def clear(self):
        self.disconnect()
        self.evaluate(
            """foreach (['users' => 'ID', 'usermeta' => 'user_id', 'posts' => 'post_author'] as $table => $user)
                   $wpdb->query("DELETE FROM shop_$table WHERE $user > 1");
               delete_option('shopdoor_cursor');"""
        )
        (self.folder / "server.log").write_text("")


class Django(Site):
    name, bridge = "django", "shopdoor_django.py"
    MIDDLEWARE = '\nMIDDLEWARE += ["shopdoor_django.ShopdoorMiddleware"]'
    SETTINGS = """
INSTALLED_APPS += ["store"]
DEBUG, ALLOWED_HOSTS = False, ["127.0.0.1"]
PASSWORD_HASHERS = ["store.hashers.Quick"]
AUTHENTICATION_BACKENDS = ["store.hashers.Guard", "django.contrib.auth.backends.ModelBackend"]
LOGGING = {"version": 1, "handlers": {"h": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["h"]}}
"""
    HASHERS = """
from django.contrib.auth.hashers import PBKDF2PasswordHasher

class Quick(PBKDF2PasswordHasher):
    iterations = 1000

class Guard:
    def authenticate(self, request, **credentials):
        return None
"""
    MODELS = """
from django.db import models

class Order(models.Model):
    user = models.ForeignKey("auth.User", models.CASCADE)
"""
    URLS = """
from django.http import JsonResponse
from django.urls import include

def front_page(request):
    if "add" in request.GET:
        request.session["basket"] = request.GET["add"]
    user = request.user
    return JsonResponse({
        "user": user.pk, "email": getattr(user, "email", None), "basket": request.session.get("basket", ""),
        "orders": user.order_set.count() if user.pk else 0, "logout": "/accounts/logout/",
    })

urlpatterns += [
    path("", front_page),
    path("accounts/", include("django.contrib.auth.urls")),
    path("accounts/signup/", front_page, name="signup"),
    path("news/", include(([path("", front_page, name="signup")], "newsletter"))),
]
"""

    def set_up(self):
        self.run(sys.executable, "-m", "django", "startproject", "project", ".")
        (self.folder / "store").mkdir()
        self.settings, self.server = self.folder / "project/settings.py", None
        for name, text in {
            "project/settings.py": self.SETTINGS,
            "project/urls.py": self.URLS,
            "store/__init__.py": "",
            "store/hashers.py": self.HASHERS,
            "store/models.py": self.MODELS,
        }.items():
            with (self.folder / name).open("a") as file:
                file.write(text)
        self.run(sys.executable, "manage.py", "makemigrations", "store")
        self.run(sys.executable, "manage.py", "migrate")
        self.restart()

    def restart(self):
        if self.server:
            self.server.terminate()
            self.server.wait()
        gunicorn = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--preload"]
        self.server = self.start(*gunicorn, "-b", self.origin[7:], "project.wsgi")
        wait_for(lambda: is_listening(self.port))

    def evaluate(self, code):
        imports = "import json; from django.contrib.auth.models import User; from store.models import Order"
        return self.run(sys.executable, "manage.py", "shell", "-v", "0", "-c", f"{imports}\n{code}")

    def install(self, file):
        shutil.copy(file, self.folder)
        self.settings.write_text(self.settings.read_text().removesuffix(self.MIDDLEWARE) + self.MIDDLEWARE)
        self.restart()

    def disconnect(self):
        self.settings.write_text(self.settings.read_text().removesuffix(self.MIDDLEWARE))
        self.restart()

    def export(self):
        return self.evaluate("import shopdoor_django; shopdoor_django.export()")

    def follow_changes(self):
        self.evaluate("import shopdoor_django; shopdoor_django.follow_changes()")

    def add_user(self, email, password, staff=False):
        """With one order."""
        user = f"User.objects.create_user({re.sub('@.*', '', email)!r}, {email!r}, {password!r}, is_staff={staff})"
        return int(self.evaluate(f"print(Order.objects.create(user={user}).user_id)"))

    def promote(self, user):
        self.evaluate(f"User.objects.filter(pk={user}).update(is_staff=True)")

    def accepts_password(self, user, password):
        login = f"authenticate(username=User.objects.get(pk={user}).username, password={password!r})"
        code = f"import project.wsgi; from django.contrib.auth import authenticate; print(bool({login}))"
        return self.evaluate(code) == "True\n"

    def state(self):
        """Each user's address, and the number of orders."""
        code = "print(json.dumps([list(User.objects.values_list('pk', 'email')), Order.objects.count()]))"
        emails, orders = json.loads(self.evaluate(code))
        return dict(emails), orders

    def clear(self):
        drop = "[connection.cursor().execute(f'DROP TABLE IF EXISTS shopdoor_{t}') for t in ('link', 'cursor')]"
        self.evaluate(f"from django.db import connection; User.objects.all().delete(); {drop}")
        (self.folder / "server.log").write_text("")
