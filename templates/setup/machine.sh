# What root does for install, upgrade, restore and uninstall. Each step is safe to repeat.
set -eu
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
fail() { echo "$1" >&2; exit 1; }
listens() { bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>/dev/null; }
end_senders() {  # those that cron started for the installed home; each first finishes its mail in flight
    for file in $(grep -lzxF -e --stay /proc/[0-9]*/cmdline 2>/dev/null); do
        process=${file%/cmdline}
        if grep -qszxF {{ home|shell }} "$file"; then kill "${process#/proc/}" 2>/dev/null || true; fi
    done
}
{% if step == "find-shop" %}
# Its folder, if there is just one in the usual places.
found=$(for mark in /var/www/*/ /var/www/*/*/ /srv/*/ /srv/*/*/ /usr/share/wordpress/; do
    if [ -f "$mark/wp-load.php" ] || [ -f "$mark/manage.py" ]; then realpath "$mark"; fi
done | sort -u)
if [ -n "$found" ] && [ "$(echo "$found" | wc -l)" = 1 ]; then echo "$found"; else echo none; fi
{% elif step == "free-address" %}
port=8000
while listens 127.0.0.1 $port; do port=$((port + 1)); done
echo "127.0.0.1:$port"
{% elif step == "list-servers" %}
for name in nginx caddy apache2; do command -v $name || true; done
{% elif step == "list-crontab" %}
crontab -u shopdoor -l 2>/dev/null | grep '^[^#].* send ' || true
{% elif step == "end-senders" %}
end_senders
{% elif step == "forget-shop" %}
rm -f /etc/shopdoor/shop.json /etc/cron.d/shopdoor-django
{% elif step == "prepare" %}
[ -d /run/systemd/system ] || fail "This machine does not run systemd. See docs/go-live.md, By hand."
command -v crontab >/dev/null || fail "Cron is missing. Run: sudo apt install cron"
id shopdoor >/dev/null 2>&1 || useradd --system --user-group --home-dir /var/lib/shopdoor --shell /bin/sh shopdoor
[ -d /var/lib/shopdoor/.shopdoor ] || install -d -m 755 -o shopdoor -g shopdoor /var/lib/shopdoor
runuser -u shopdoor -- {{ program|map("shell")|join(" ") }} --version >/dev/null 2>&1 ||
    fail {{ ("The user shopdoor may not run %s. Make the environment in /opt/shopdoor, readable by all." % program[0])|shell }}
{% if program|length == 1 %}
[ -e /usr/local/bin/shopdoor ] || ln -sf {{ program[0]|shell }} /usr/local/bin/shopdoor
{% endif %}
{% elif step == "enable" %}
systemctl enable --quiet shopdoor
{% elif step == "start" %}
systemctl daemon-reload
systemctl reset-failed shopdoor 2>/dev/null || true
systemctl restart shopdoor
{% if bind is defined %}
# A web server that has the line reads the files afresh. On a fault it says so, and goes on as it was.
for name in nginx caddy apache2; do
    if grep -Rqs -e /etc/shopdoor/ -e "^# Written by Shopdoor" /etc/$name && systemctl is-active --quiet $name; then
        systemctl reload $name || true
    fi
done
for try in $(seq 300); do
    if listens {{ bind.rpartition(":")[0].strip("[]")|shell }} {{ bind.rpartition(":")[2] }}; then exit; fi
    sleep 0.2
done
fail "The service does not answer on {{ bind }}. See why: sudo journalctl -u shopdoor"
{% endif %}
{% elif step == "stop" %}
systemctl stop shopdoor
{% elif step == "disable" %}
[ ! -e /etc/systemd/system/shopdoor.service ] || systemctl disable --quiet --now shopdoor
{% elif step == "clear" %}
systemctl daemon-reload
[ "$(readlink /usr/local/bin/shopdoor)" != {{ program[0]|shell }} ] || rm /usr/local/bin/shopdoor
[ ! -d /etc/shopdoor ] || rmdir --ignore-fail-on-non-empty /etc/shopdoor
end_senders
echo "Uninstalled. The data stays in /var/lib/shopdoor, with its user, shopdoor.
Reload your web server. Its line for Shopdoor's snippet now does nothing, and can go." >&2
for file in /etc/systemd/system/shopdoor.service /etc/cron.d/shopdoor /var/spool/cron/crontabs/shopdoor /etc/shopdoor/*; do
    [ ! -e "$file" ] || echo "Kept, since it is yours or your site may depend on it: $file" >&2
done
{% endif %}
