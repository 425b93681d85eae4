// Keeps each [data-live] element current by fetching its content again: often while a run is active.
"use strict";
document.querySelectorAll("[data-live]").forEach((region) => {
  const ACTIVE_MS = 1000;
  const IDLE_MS = 5000;
  let shown = null;
  let pressed = false;

  // Replacing a button between press and release would swallow the click.
  region.addEventListener("pointerdown", () => (pressed = true));
  for (const type of ["pointerup", "pointercancel"]) {
    window.addEventListener(type, () => (pressed = false));
  }

  function show(html) {
    const selection = window.getSelection();
    if (html === shown || pressed || (!selection.isCollapsed && region.contains(selection.anchorNode))) {
      return;
    }
    const target = (element) => element.getAttribute("formaction") ?? element.getAttribute("href");
    const focused = region.contains(document.activeElement) && target(document.activeElement);
    // Several links may lead to one place.
    const alike = () => [...region.querySelectorAll("a, button")].filter((element) => target(element) === focused);
    const position = alike().indexOf(document.activeElement);
    const scrollable = () => [...region.querySelectorAll(".exchange-partitions, .exchange-scroll, .exchange-log")];
    const positions = scrollable().map((element) => [element.scrollLeft, element.scrollTop]);
    region.innerHTML = shown = html;
    scrollable().forEach((element, index) => element.scrollTo(...(positions[index] ?? [0, 0])));
    (alike()[position] ?? alike()[0])?.focus({ preventScroll: true });
  }

  async function refresh() {
    if (!document.hidden) {
      // A redirect leads to the login page, which must not end up in the region.
      const response = await fetch(region.dataset.live, { redirect: "error" }).catch(() => null);
      const html = response?.ok ? await response.text().catch(() => null) : null;
      region.classList.toggle("exchange-stale", html === null);
      if (html !== null) {
        show(html);
      }
    }
    schedule();
  }

  function schedule() {
    setTimeout(refresh, region.querySelector("[data-active]") ? ACTIVE_MS : IDLE_MS);
  }

  schedule();
});
