"""The site's URLs: the admin, the health check and the metrics."""

from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

admin.site.site_header = admin.site.site_title = "kafkabus"
# The admin is the whole site, so there is no other to view.
admin.site.site_url = None

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:exchange_overview")),
    path("admin/", admin.site.urls),
    path("", include("exchange.urls")),
]
