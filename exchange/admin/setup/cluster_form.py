"""The cluster's form. Secrets can be typed in, but are never sent back to the browser."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from exchange.conf import options
from exchange.models import Cluster
from exchange.models.certificates import unlocked
from exchange.tokens import providers

FIELDSETS: Any = (
    (None, {"fields": ("name", "bootstrap_servers", "security_protocol")}),
    (_("Login"), {"classes": ("exchange-sasl",), "fields": ("sasl_mechanism", "sasl_username", "sasl_password")}),
    (
        _("OAuth"),
        {
            "classes": ("exchange-oauth",),
            "fields": (
                "token_provider",
                "oauth_token_url",
                "oauth_client_id",
                "oauth_client_secret",
                "oauth_scope",
                "aws_region",
                "oauth_extensions",
            ),
        },
    ),
    (_("TLS"), {"classes": ("exchange-tls",), "fields": ("ssl_ca", "ssl_certificate", "ssl_key", "passphrase")}),
    (_("Schema registry"), {"fields": ("registry_url", "registry_username", "registry_password")}),
    (_("Tuning"), {"classes": ("collapse",), "fields": ("kafka_options",)}),
)
SECRET_INPUTS = (*Cluster.SECRETS, "passphrase")

# Without spellcheck="false", some browsers send what is typed to a spelling service.
_CODE = {"rows": 4, "class": "vLargeTextField exchange-code", "spellcheck": "false", "autocomplete": "off"}
_PASSWORD = {"class": "vTextField", "autocomplete": "new-password"}


class SecretInput(forms.CharField):
    def prepare_value(self, value: Any) -> str:
        return ""

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(data)


class PemField(forms.CharField):
    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


def _password(label: Any, **options: Any) -> SecretInput:
    return SecretInput(label=label, required=False, strip=False, widget=forms.PasswordInput(_PASSWORD), **options)


class ClusterForm(forms.ModelForm):
    sasl_password = _password(_("Password"))
    oauth_client_secret = _password(_("Client secret"))
    registry_password = _password(_("Registry password"))
    ssl_key = SecretInput(label=_("Client key"), required=False, widget=forms.Textarea(_CODE))
    passphrase = _password(_("Key passphrase"), help_text=_("Only if the pasted key is encrypted."))

    class Meta:
        field_classes = {"ssl_ca": PemField, "ssl_certificate": PemField}
        widgets = {name: forms.Textarea(_CODE) for name in ("ssl_ca", "ssl_certificate", "kafka_options")}

    class Media:
        css = {"all": ("exchange/cluster.css",)}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if protocol := self.fields.get("security_protocol"):
            protocol.required = False
        if provider := self.fields.get("token_provider"):
            names = sorted({*providers, self.instance.token_provider} - {""})
            provider.widget = forms.Select(choices=[("", _("None: client ID and secret")), *((n, n) for n in names)])
        for name in self.fields.keys() - SECRET_INPUTS:
            self.fields[name].disabled = options().READ_ONLY_CONFIGURATION
        for name in Cluster.SECRETS:
            stored = getattr(self.instance, name)
            self.fields[name].widget.attrs["placeholder"] = str(stored)
            self.fields[name].help_text = (
                _(
                    "A secret is stored. Leave this empty to keep it. If you change the address or the security, "
                    "type it again."
                )
                if stored
                else _("It is stored encrypted, and never shown again.")
            )

    def clean_security_protocol(self) -> str:
        return self.cleaned_data["security_protocol"] or self.instance.security_protocol

    def clean(self) -> None:
        super().clean()
        if key := self.cleaned_data.get("ssl_key"):
            try:
                self.cleaned_data["ssl_key"] = unlocked(key, self.cleaned_data.get("passphrase", ""))
            except forms.ValidationError as error:
                self.add_error("ssl_key", error)

    def _post_clean(self) -> None:
        super()._post_clean()  # type: ignore[misc]
        for name in self.instance.missing_secrets():
            if name not in self.errors:
                self.add_error(name, self.fields[name].error_messages["required"])
        if self.cleaned_data.get("registry_password") and not self.instance.registry_password:
            self.add_error("registry_password", _("A password needs the registry's address and a user name."))
        if self.instance.ssl_key or not self.cleaned_data.get("ssl_key") or not self.instance.uses_tls:
            return
        if "ssl_certificate" not in self.errors:
            self.add_error("ssl_key", _("A key needs its client certificate."))
