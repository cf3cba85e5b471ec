"""Debian's WordPress on loopback, with its own MariaDB. The benchmark times it too.

Its front page gives {"user", "email", "name", "orders", ...} as JSON, and takes a theme's own login form.
"""

import getpass
import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.shop import environment, free_port, is_listening, program, running, wait_for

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
    $note = fn($name, $line) => file_put_contents(ABSPATH . "$name.log", "$line\n", FILE_APPEND);
    add_filter('pre_http_request', fn() => new WP_Error('offline', 'offline'));
    add_filter('pre_wp_mail', fn($_, $mail) => (bool) $note('mail', implode(',', (array) $mail['to'])), 10, 2);
    add_filter('pre_option_show_avatars', '__return_zero');
    add_filter('locale', fn($locale) => $_COOKIE['locale'] ?? $locale);
    add_action('woocommerce_created_customer', fn($id) => $note('created', $id));
    add_action('init', fn() => register_post_type('sale', ['delete_with_user' => true]));"""
FRONT_PAGE = """<?php
    $result = $_POST ? wp_signon(['user_login' => wp_unslash($_POST['who']), 'user_password' => $_POST['word']]) : null;
    $user = wp_get_current_user();
    echo json_encode([
        'user' => $user->ID ?: null, 'email' => $user->user_email ?: null, 'name' => $user->display_name,
        'orders' => $user->ID ? count(get_posts(['post_type' => 'sale', 'author' => $user->ID])) : 0,
        'nonce' => wp_create_nonce('wp_rest'), 'logout' => html_entity_decode(wp_logout_url()),
        'error' => is_wp_error($result) ? [$result->get_error_code(), $result->get_error_message()] : null,
    ]);"""
# The usual recipe at its most careless: it heeds neither Cache-Control nor Set-Cookie, and stores redirects.
NGINX = """daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {}
    http {
        access_log off;
        client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
        proxy_cache_path cache keys_zone=pages:1m;
        proxy_buffer_size 16k; proxy_buffers 8 16k;
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        map "$request_uri $http_cookie" $uncached { "~[?]|/wp-|wordpress_logged_in" 1; }
        server {
            listen 127.0.0.1:%(port)s;
            location /account/ { proxy_pass http://127.0.0.1:%(shopdoor)s; }
            location / {
                proxy_pass http://127.0.0.1:%(php)s;
                proxy_cache pages; proxy_cache_valid 200 302 1h;
                proxy_ignore_headers Cache-Control Expires Set-Cookie;
                proxy_cache_bypass $uncached; proxy_no_cache $uncached;
                add_header X-Cache $upstream_cache_status;
            }
        }
    }"""


class WordPress:
    """Given Shopdoor's port, it stands behind nginx, which caches its pages and passes /account/ on."""

    name, source = "wordpress", Path("/usr/share/wordpress")

    def __init__(self, folder, shopdoor_port=None):
        self.folder, self.port, self.stack = Path(folder), free_port(), ExitStack()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.plugin = self.folder / "wp-content/mu-plugins/shopdoor.php"
        with self.stack:
            self._copy_files()
            self._install()
            self._serve(shopdoor_port)
            self.stack = self.stack.pop_all()

    def _copy_files(self):
        if not self.source.exists():
            pytest.skip("wordpress is not installed")
        shutil.copytree(self.source / "wp-admin", self.folder / "wp-admin", ignore_dangling_symlinks=True)
        for script in self.source.glob("*.php"):
            shutil.copy(script, self.folder)
        (self.folder / "wp-includes").symlink_to(self.source / "wp-includes")
        for name, text in {
            "wp-config.php": CONFIG % self.origin,
            "wp-content/mu-plugins/offline.php": OFFLINE,
            "wp-content/themes/plain/index.php": FRONT_PAGE,
            "wp-content/themes/plain/style.css": "/* Theme Name: Plain */",
        }.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def _install(self):
        socket, data = self.folder / "db.sock", self.folder / "db"
        options = ["--no-defaults", f"--datadir={data}", f"--tmpdir={self.folder}", "--innodb-log-file-size=8M"]
        self._run(program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal", "--skip-test-db")
        (data / "shop").mkdir()
        self._start(program("mariadbd"), *options, f"--socket={socket}", "--skip-networking", "-u", getpass.getuser())
        wait_for(socket.exists)
        self.evaluate(
            """require ABSPATH . 'wp-admin/includes/upgrade.php';
               wp_install('Corner Shop', 'owner', 'owner@example.com', false, '', wp_generate_password());
               switch_theme('plain'); update_option('permalink_structure', '');""",
            before="define('WP_INSTALLING', true);",
        )

    def _serve(self, shopdoor_port):
        php_port = free_port() if shopdoor_port else self.port
        options = ["-d", "opcache.enable_cli=1", "-d", "opcache.revalidate_freq=0", "-q"]
        self._start(program("php"), *options, "-S", f"127.0.0.1:{php_port}")
        if shopdoor_port:
            ports = {"port": self.port, "php": php_port, "shopdoor": shopdoor_port}
            (self.folder / "nginx.conf").write_text(NGINX % ports)
            self._start(program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "nginx.log")
        wait_for(lambda: is_listening(self.port) and is_listening(php_port))

    def _run(self, *command, stdin="", check=True):
        done = subprocess.run(
            list(map(str, command)), input=stdin, cwd=self.folder, env=environment(), capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def _start(self, *command):
        log = self.stack.enter_context((self.folder / "server.log").open("a"))
        self.stack.enter_context(running(command, cwd=self.folder, stdout=log, stderr=log))

    def php(self, code, *args, before="", **options):
        host = f"$_SERVER['HTTP_HOST'] = '{self.origin[7:]}';"
        return self._run(program("php"), "-r", f"{host} {before} require 'wp-load.php'; {code}", "--", *args, **options)

    def evaluate(self, code, *args, **options):
        return self.php(code, *args, **options).stdout

    def connect(self, shop, shopdoor_port):
        """Write the plugin and install it. Serve Shopdoor after this, since it adds settings."""
        done = shop.cli("connect", self.name, "--bind", f"127.0.0.1:{shopdoor_port}")
        assert done.returncode == 0, done.stderr
        shutil.copy(shop.path / "deploy/shopdoor.php", self.plugin)

    def export(self):
        return self.evaluate(r"Shopdoor\export();")

    def follow_changes(self):
        self.evaluate("wp_next_scheduled('shopdoor_follow') or exit(1); do_action('shopdoor_follow');")

    def add_user(self, email, password, staff=False):
        """One from before Shopdoor, with one order. WordPress hashes a password as it is posted: with backslashes."""
        code = """[, $user_email, $user_pass, $role] = wp_slash($argv);
            $user_login = 'u-' . sanitize_key(strtok($user_email, '@'));
            echo $id = wp_insert_user(compact('user_email', 'user_pass', 'user_login', 'role'));
            wp_insert_post(['post_type' => 'sale', 'post_title' => 'x', 'post_status' => 'publish',
                            'post_author' => $id]);"""
        role = "administrator" if staff else "subscriber"
        return int(self.evaluate(code, email, password, role, before="define('WP_IMPORTING', true);"))

    @property
    def addresses(self):
        found = json.loads(self.evaluate("echo json_encode(wp_list_pluck(get_users(), 'user_email', 'ID'));"))
        return {int(user): email for user, email in found.items()}

    def noted(self, name):
        """The lines of a log: "mail" has the recipients of WordPress's own mail, "created" the new customers."""
        log = self.folder / f"{name}.log"
        return log.read_text().splitlines() if log.exists() else []

    def close(self):
        self.stack.close()
