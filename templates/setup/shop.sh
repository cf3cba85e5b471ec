# One operation of the bridge, run as the shop's user in the shop's folder.
cd {{ shop.folder|shell }} || exit
trap '[ $? = 0 ] || echo "$failed" >&2' EXIT
failed={{ ("The shop's code failed, run as %s in %s. If that is wrong, see --shop-user and --shop-python." % (shop.user, shop.folder))|shell }}
{% if shop.kind == "wordpress" %}
{% set code %}
require "wp-load.php";
{% if step == "where" %}
echo "\n", WPMU_PLUGIN_DIR;
{% elif step == "export" %}
// Until the plugin is active, its source comes on standard input, so that no other copy of it is left anywhere.
function_exists("Shopdoor\\export") || eval(substr(stream_get_contents(STDIN), strlen("<?php")));
Shopdoor\export();
{% else %}
Shopdoor\{{ step }}();
{% endif %}
{% endset %}
export HTTP_HOST={{ home.settings.origin.partition("://")[2]|shell }}
php -d display_errors=stderr -d memory_limit=-1 -r {{ code|shell }}
{% else %}
{% set code %}
import shopdoor_django
{% if step == "adopt" %}
from django.conf import settings
if "shopdoor_django.ShopdoorMiddleware" in settings.MIDDLEWARE:
    shopdoor_django.adopt()
    print("Restart the shop, if you have not since its bridge or its settings changed.")
else:
    print("""Customers still sign in with the shop. To switch, end its settings file with these two lines:

    import shopdoor_django
    shopdoor_django.configure(globals())

Then restart the shop, and at once run: sudo shopdoor connect django""")
{% else %}
shopdoor_django.{{ step }}()
{% endif %}
{% endset %}
{{ shop.python|shell }} manage.py shell -v 0 -c {{ code|shell }}
{% endif %}
