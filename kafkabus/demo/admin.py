"""The shop's own admin screens."""

from django.contrib import admin
from django.http import HttpRequest

from kafkabus.demo.models import (
    Attribute,
    AttributeValue,
    Category,
    Customer,
    Listing,
    Order,
    OrderLine,
    Partner,
    Product,
    Sale,
    ShopSettings,
    StockRecord,
    Tag,
)

admin.site.register([Attribute, Category, Partner, Tag])


class ListingInline(admin.TabularInline):
    model = Listing


class AttributeValueInline(admin.TabularInline):
    model = AttributeValue
    extra = 1


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ("name", "category", "price", "updated_at")
    list_editable = ("price",)
    list_filter = ("category", "tags")
    search_fields = ("name",)
    filter_horizontal = ("tags",)
    inlines = (ListingInline, AttributeValueInline)


@admin.register(StockRecord)
class StockRecordAdmin(admin.ModelAdmin):
    list_display = ("product", "partner", "warehouse", "quantity")
    list_editable = ("quantity",)
    list_filter = ("warehouse",)


@admin.register(Customer)
class CustomerAdmin(admin.ModelAdmin):
    list_display = ("name", "email")
    search_fields = ("name", "email")


class OrderLineInline(admin.TabularInline):
    model = OrderLine
    extra = 1


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ("__str__", "customer", "status", "placed_at")
    list_filter = ("status",)
    inlines = (OrderLineInline,)


@admin.register(ShopSettings)
class ShopSettingsAdmin(admin.ModelAdmin):
    list_display = ("name", "currency", "free_shipping_from")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and not ShopSettings.objects.exists()


@admin.register(Sale)
class SaleAdmin(admin.ModelAdmin):
    """Only the subscription writes here."""

    list_display = ("order", "status", "items", "total")

    def has_add_permission(self, request: HttpRequest, obj: Sale | None = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
