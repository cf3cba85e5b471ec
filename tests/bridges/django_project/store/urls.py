from django.apps import apps
from django.contrib import admin, auth, messages
from django.http import HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.urls import include, path


def front_page(request):
    if "add" in request.GET:
        request.session["basket"] = request.GET["add"]
    user = request.user
    page = {
        "user": user.pk,
        "email": getattr(user, "email", None),
        "basket": request.session.get("basket", ""),
        "orders": user.store_orders.count() if user.pk else 0,
        "messages": [str(message) for message in messages.get_messages(request)],
        "csrf": get_token(request),
    }
    return JsonResponse(page)


def join(request):
    user = auth.get_user_model().objects.create_user("joined", request.POST["email"], request.POST["password"])
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    return HttpResponse("Done")


def edit_profile(request):
    request.user.first_name = request.POST.get("first_name", "")
    request.user.email = request.POST.get("email", request.user.email)
    if "password" in request.POST:
        request.user.set_password(request.POST["password"])
    request.user.save()
    return HttpResponse("Done")


def magic_link(request):
    user = auth.get_user_model().objects.get(email=request.GET["email"])
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    return HttpResponse("Done")


urlpatterns = [path("me/", front_page), path("admin/", admin.site.urls)]
if apps.is_installed("oscar"):
    urlpatterns += [path("", include(apps.get_app_config("oscar").urls[0]))]
elif apps.is_installed("allauth"):
    urlpatterns += [
        path("", front_page),
        path("accounts/", include("allauth.urls")),
        path("_allauth/", include("allauth.headless.urls")),
    ]
else:
    urlpatterns += [
        path("", front_page),
        path("accounts/", include("django.contrib.auth.urls")),
        path("accounts/signup/", front_page, name="signup"),
        path("news/", include(([path("", front_page, name="signup")], "newsletter"))),
        path("join/", join, name="join"),
        path("profile/", edit_profile),
        path("magic/", magic_link),
    ]
