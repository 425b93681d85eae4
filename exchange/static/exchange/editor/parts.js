// What the editor's scripts share: the page's templates, and the models' descriptions.
"use strict";
window.exchangeEditor = {};
{
  const home = document.getElementById("exchange-editor");
  const described = new Map();

  // A copy of a template: its element as `root`, and each `data-part` by name.
  function build(name) {
    const root = home.querySelector(`template[data-name=${name}]`).content.firstElementChild.cloneNode(true);
    const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
    return { root, ...Object.fromEntries(parts) };
  }

  function notice(text) {
    const box = Object.assign(document.createElement("div"), { className: "exchange-notice exchange-warn" });
    box.append(Object.assign(document.createElement("p"), { textContent: text }));
    return box;
  }

  async function ask(address, options) {
    // A redirect means that the session has expired, and leads to the login page.
    const response = await fetch(address, { redirect: "error", ...options });
    if (!response.ok) {
      throw new Error(response.statusText);
    }
    return response.json();
  }

  function describe(model) {
    if (!described.has(model)) {
      const answer = ask(`${home.dataset.fields}?${new URLSearchParams({ model })}`).catch(() => {
        described.delete(model);
        return { fields: [], relations: [], refusal: home.dataset.failed };
      });
      described.set(model, answer);
    }
    return described.get(model);
  }

  Object.assign(exchangeEditor, { page: home.dataset, build, notice, ask, describe });
}
