# The VM as its owner has it before Shopdoor.
echo "127.0.0.1 shop.test $(hostname)" >> /etc/hosts
echo "nameserver 127.0.0.1" > /etc/resolv.conf
update-ca-certificates
useradd --create-home owner
chmod 700 /home/owner
echo "owner ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/owner
printf 'SHOPDOOR_RESOLVER=127.0.0.1:53\nPIP_NO_INDEX=1\nPIP_FIND_LINKS=/wheels\nPIP_QUIET=1\n' > /etc/sudo.env
echo "Defaults env_file=/etc/sudo.env" >> /etc/sudoers.d/owner

mariadb -e "CREATE DATABASE shop; GRANT ALL ON shop.* TO shop@localhost IDENTIFIED BY 'shop'"
cat > /etc/wordpress/config-shop.test.php <<'PHP'
<?php
define('DB_NAME', 'shop'); define('DB_USER', 'shop'); define('DB_PASSWORD', 'shop'); define('DB_HOST', 'localhost');
define('WP_HOME', 'https://shop.test'); define('WP_SITEURL', WP_HOME);
define('WP_CONTENT_DIR', '/var/lib/wordpress/wp-content');
define('WP_HTTP_BLOCK_EXTERNAL', true); define('AUTOMATIC_UPDATER_DISABLED', true);
posix_geteuid() || touch('/ran-as-root');
PHP
mkdir /var/lib/wordpress/wp-content/themes/plain
echo '/* Theme Name: Plain */' > /var/lib/wordpress/wp-content/themes/plain/style.css
echo '<?php echo "user ", wp_get_current_user()->user_login ?: "guest";' > /var/lib/wordpress/wp-content/themes/plain/index.php
cd /usr/share/wordpress
HTTP_HOST=shop.test runuser -u www-data -- php -r '
    define("WP_INSTALLING", true); require "wp-load.php"; require "wp-admin/includes/upgrade.php";
    add_filter("pre_wp_mail", "__return_true");
    wp_install("Corner Shop", "owner", "owner@example.com", false, "", wp_generate_password());
    switch_theme("plain"); update_option("permalink_structure", "");
    wp_create_user("ann", "her old password", "ann@example.com");'

cat > /etc/apache2/sites-enabled/shop.conf <<'APACHE'
<VirtualHost *:443>
    ServerName shop.test
    DocumentRoot /usr/share/wordpress
    SSLEngine on
    SSLCertificateFile /etc/site.pem
</VirtualHost>
APACHE
a2enmod ssl
systemctl restart apache2

python3 -m venv --without-pip /opt/mail
for wheel in /wheels/aiosmtpd-* /wheels/atpublic-* /wheels/attrs-*; do
    python3 -m zipfile -e "$wheel" /opt/mail/lib/python3*/site-packages
done
systemd-run /opt/mail/bin/python -m aiosmtpd -n -l 127.0.0.1:2525 -c aiosmtpd.handlers.Mailbox /root/mail
