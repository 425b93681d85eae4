"""Clusters, and "Test connection"."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_variables

from exchange.admin.setup.cluster_form import FIELDSETS, SECRET_INPUTS, ClusterForm
from exchange.admin.setup.cluster_topics import ClusterTopics
from exchange.admin.shared import display
from exchange.admin.shared.review import ReviewedEdits
from exchange.admin.shared.transfer import ConfigurationTransfer
from exchange.error_reports import WithoutSecrets
from exchange.errors import KafkaUnavailable, RegistryUnavailable
from exchange.kafka.oauth import forget_token
from exchange.kafka.probe import probe
from exchange.kafka.registry_client import probe_registry
from exchange.models import Cluster


class ClusterAdmin(ConfigurationTransfer, ReviewedEdits, ClusterTopics):
    form = ClusterForm
    fieldsets = FIELDSETS
    # No file carries secrets, so they can be typed even while the configuration is read-only.
    locks_form = False
    list_display = ("name", "servers", "security", "topics_link")
    search_fields = ("name", "bootstrap_servers")

    def get_urls(self) -> list[URLPattern]:
        return [self.button("test", self.test_connection, "exchange.change_cluster"), *super().get_urls()]

    def get_list_display(self, request: HttpRequest) -> Any:
        return (*self.list_display, *(["test_button"] if self.has_change_permission(request) else []))

    def get_fieldsets(self, request: HttpRequest, obj: Cluster | None = None) -> Any:
        if obj is None or self.has_change_permission(request, obj):
            return self.fieldsets
        return [
            (title, options | {"fields": [name for name in options["fields"] if name not in SECRET_INPUTS]})
            for title, options in FIELDSETS
        ]

    @sensitive_variables()
    def changeform_view(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        request.sensitive_post_parameters = SECRET_INPUTS
        request.exception_reporter_filter = WithoutSecrets()
        return super().changeform_view(request, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if request.method == "GET" and context["original"]:
            context["secret_problem"] = context["original"].secret_problem()
        context["retype"] = any(request.POST.get(name) for name in SECRET_INPUTS)
        return super().render_change_form(request, context, *args, **kwargs)

    def response_add(self, request: HttpRequest, obj: Cluster, post_url_continue: Any = None) -> HttpResponse:
        return self._tested(request, obj) or super().response_add(request, obj, post_url_continue)

    def response_change(self, request: HttpRequest, obj: Cluster) -> HttpResponse:
        return self._tested(request, obj) or super().response_change(request, obj)

    def _tested(self, request: HttpRequest, cluster: Cluster) -> HttpResponse | None:
        if "_test" not in request.POST or not self.has_change_permission(request, cluster):
            return None
        self.message_user(request, gettext('Saved "%(name)s".') % {"name": cluster}, messages.SUCCESS)
        self.test_connection(request, cluster)
        return HttpResponseRedirect(self.url(cluster, "change", cluster.pk))

    def test_connection(self, request: HttpRequest, cluster: Cluster) -> None:
        self._test_brokers(request, cluster)
        if cluster.registry_url:
            self._test_registry(request, cluster)

    def _test_registry(self, request: HttpRequest, cluster: Cluster) -> None:
        try:
            subjects = probe_registry(cluster)
        except RegistryUnavailable as error:
            self.report(request, cluster, str(error), messages.ERROR)
        else:
            text = gettext('Connected to the schema registry of "%(name)s". Subjects: %(subjects)d.')
            self.report(request, cluster, text % {"name": cluster, "subjects": subjects})

    def _test_brokers(self, request: HttpRequest, cluster: Cluster) -> None:
        forget_token(cluster)  # A cached token would hide that the secret has been revoked.
        try:
            reached = probe(cluster)
        except KafkaUnavailable as error:
            text = gettext('Could not connect to "%(name)s". %(cause)s') % {"name": cluster, "cause": error}
            self.report(request, cluster, text, messages.ERROR)
        else:
            text = gettext('Connected to "%(name)s". Brokers: %(brokers)d. Topics: %(topics)d.')
            self.report(
                request,
                cluster,
                text % {"name": cluster, "brokers": reached.brokers, "topics": reached.topics},
            )

    @admin.display(description=_("bootstrap servers"), ordering="bootstrap_servers")
    def servers(self, obj: Cluster) -> str:
        return display.code(obj.bootstrap_servers, 100)

    @admin.display(description=_("security"), ordering="security_protocol")
    def security(self, obj: Cluster) -> str:
        protocol = obj.get_security_protocol_display()
        if problem := obj.secret_problem():
            badge = display.badge(_("Secret needed"), "bad")
            return format_html('{} {}<div class="quiet">{}</div>', protocol, badge, problem)
        return protocol

    @admin.display(description=_("topics"))
    def topics_link(self, obj: Cluster) -> str:
        return format_html('<a href="{}">{}</a>', self.url(obj, "topics", obj.pk), _("Topics"))

    @admin.display(description="")
    def test_button(self, obj: Cluster) -> str:
        return display.row_button(self.url(obj, "test", obj.pk), _("Test connection"))
