"""Oscar as its guide to building a shop sets it up."""

import oscar
from bare_settings import *
from oscar.defaults import *

SITE_ID, LOGIN_REDIRECT_URL = 1, "/accounts/"
INSTALLED_APPS = list(dict.fromkeys([*INSTALLED_APPS, *oscar.INSTALLED_APPS, "sorl.thumbnail"]))
MIDDLEWARE += ["oscar.apps.basket.middleware.BasketMiddleware"]
AUTHENTICATION_BACKENDS = [
    "oscar.apps.customer.auth_backends.EmailBackend",
    "django.contrib.auth.backends.ModelBackend",
]
CONTEXT_PROCESSORS += [
    "oscar.apps.search.context_processors.search_form",
    "oscar.apps.checkout.context_processors.checkout",
    "oscar.apps.communication.notifications.context_processors.notifications",
    "oscar.core.context_processors.metadata",
]
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
DATABASES["default"]["ATOMIC_REQUESTS"] = True
MEDIA_ROOT, MEDIA_URL = BASE_DIR / "media", "/media/"
