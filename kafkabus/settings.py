"""The site's settings. What differs between installations comes from the environment: see docs/deployment.md."""

from datetime import timedelta
from pathlib import Path

from kafkabus import environment
from kafkabus.databases import databases_from_environment
from kafkabus.environment import variable
from kafkabus.mail import mail_settings

PACKAGE_DIR = Path(__file__).resolve().parent
BASE_DIR = PACKAGE_DIR.parent
# The wheel carries the checkout's templates/ inside the package.
_INSTALLED = (PACKAGE_DIR / "templates").is_dir()

DEBUG = variable("DEBUG", False)
# If DEBUG is unset, only a source checkout without a SECRET_KEY counts as development.
PRODUCTION = not variable("DEBUG", not (_INSTALLED or variable("SECRET_KEY", "")))

SECRET_KEY = environment.secret_key(production=PRODUCTION)
SECRET_KEY_FALLBACKS = variable("SECRET_KEY_FALLBACKS", [])
ALLOWED_HOSTS = variable("ALLOWED_HOSTS", ["localhost", "127.0.0.1", "[::1]"])
CSRF_TRUSTED_ORIGINS = variable("CSRF_TRUSTED_ORIGINS", [])

SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = variable("REQUIRE_HTTPS", PRODUCTION)
# Probes and Prometheus come straight to gunicorn, past the proxy that speaks TLS.
SECURE_REDIRECT_EXEMPT = [r"^(health|metrics)/?$"]
SECURE_HSTS_SECONDS = variable("HSTS_SECONDS", 3600) if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

DATABASES = databases_from_environment(sqlite_file=Path("kafkabus.sqlite3").resolve())
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "django_q",
    "import_export",
    "exchange",
    *variable("EXTRA_APPS", []),
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

ROOT_URLCONF = "kafkabus.urls"

STATIC_URL = "static/"
STATIC_ROOT = variable("STATIC_ROOT", None)
# Static files are served straight from the apps, so that no deployment has to run collectstatic.
WHITENOISE_USE_FINDERS = True
WHITENOISE_AUTOREFRESH = not PRODUCTION

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [(PACKAGE_DIR if _INSTALLED else BASE_DIR) / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
]

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = variable("LOGIN_ATTEMPTS", 5)
AXES_COOLOFF_TIME = timedelta(minutes=variable("LOGIN_LOCKOUT_MINUTES", 15))
# Locks out a user name at an address. Behind a proxy all users share one address, which must not be locked as a whole.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "429.html"
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False

LANGUAGE_CODE = variable("LANGUAGE_CODE", "en")
LANGUAGES = [("en", "English"), ("ru", "Русский")]
LOCALE_PATHS = [PACKAGE_DIR / "locale"]
TIME_ZONE = variable("TIME_ZONE", "UTC")

ADMINS = environment.admins()
DEFAULT_EXCEPTION_REPORTER_FILTER = "exchange.error_reports.WithoutSecrets"
DEFAULT_FROM_EMAIL = SERVER_EMAIL = variable("FROM_EMAIL", "kafkabus@localhost")
EMAIL_SUBJECT_PREFIX = "[kafkabus] "
globals().update(mail_settings())

EXCHANGE = environment.exchange_options()

TASK_TIMEOUT = variable("TASK_TIMEOUT", 3600)
Q_CLUSTER = {
    "name": "kafkabus",
    "orm": "default",
    "workers": variable("TASK_WORKERS", 2),
    "timeout": TASK_TIMEOUT,
    # A task that outlasts `retry` is started a second time.
    "retry": TASK_TIMEOUT + 60,
    # The next scheduled run takes up what a failed or missed one left, so neither is replayed.
    "ack_failures": True,
    "catch_up": False,
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {name} {message}", "style": "{"}},
    "handlers": {
        "console": {"class": "logging.StreamHandler", "formatter": "plain"},
        "admins": {"class": "django.utils.log.AdminEmailHandler", "level": "ERROR"},
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        # Drops Django's own console handler, which would print each line twice under DEBUG.
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"handlers": ["admins"]},
        "django-q": {"level": "WARNING"},
        "exchange": {"level": variable("LOG_LEVEL", "INFO").upper()},
    },
}
