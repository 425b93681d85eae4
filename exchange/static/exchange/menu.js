// Escape, or a click elsewhere, closes an open menu.
"use strict";
document.querySelectorAll("details.exchange-menu").forEach((menu) => {
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && menu.open) {
      menu.open = false;
      menu.querySelector("summary").focus();
    }
  });
  document.addEventListener("click", (event) => {
    if (!menu.contains(event.target)) {
      menu.open = false;
    }
  });
});
