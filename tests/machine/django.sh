# A Django shop takes WordPress's place: in /srv/shop, run by the user shop, on port 8000.
rm /usr/share/wordpress/wp-load.php
useradd shop
mkdir /srv/shop
cd /srv/shop
python3 -m venv venv
venv/bin/pip install -q --no-index -f /wheels Django argon2-cffi
venv/bin/django-admin startproject store .
cat >> store/settings.py <<'PYTHON'
ALLOWED_HOSTS, CSRF_TRUSTED_ORIGINS, LOGIN_REDIRECT_URL = ["*"], ["https://shop.test"], "/"
PYTHON
cat > store/urls.py <<'PYTHON'
from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.http import HttpResponse
from django.urls import path

urlpatterns = [
    path("admin/", admin.site.urls),
    path("", lambda request: HttpResponse(f"user {request.user}")),
    path("login/", LoginView.as_view(template_name="admin/login.html"), name="login"),
]
PYTHON
venv/bin/python manage.py migrate
venv/bin/python manage.py shell -c 'User.objects.create_user("ann", "ann@example.com", "her old password")'
echo 'import os; os.geteuid() or open("/ran-as-root", "w")' >> store/settings.py
chown -R shop: .
chmod 700 .
systemd-run --unit shop --uid shop --same-dir /srv/shop/venv/bin/python manage.py runserver --noreload 127.0.0.1:8000
sed -i 's,DocumentRoot.*,ProxyPass / http://127.0.0.1:8000/ retry=0,' /etc/apache2/sites-enabled/shop.conf
