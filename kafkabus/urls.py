"""The site's URLs: the admin, the health check and the metrics."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import include, path

admin.site.site_header = admin.site.site_title = "kafkabus"
# The admin is the whole site, so there is no other to view.
admin.site.site_url = None


@admin.site.admin_view
def front_page(request: HttpRequest) -> HttpResponse:
    return redirect("admin:exchange_overview" if request.user.has_perm("exchange.view_overview") else "admin:index")


urlpatterns = [
    path("", front_page),
    path("admin/", admin.site.urls),
    path("", include("exchange.urls")),
]
