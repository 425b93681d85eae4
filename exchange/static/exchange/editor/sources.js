// Puts an editor on each source of a bus's form. Without it, the settings are typed as text.
"use strict";
{
  const { build, livePreview, page, Filter, Level, Settings, Tree } = exchangeEditor;
  const idempotent = document.getElementById("id_idempotent");
  const sends = document.getElementById("id_sends");
  const handler = document.getElementById("id_handler");
  // The bus's inputs that decide a schema and its subject.
  const forSchemas = ["cluster", "topic", "key_serde", "value_serde", "subject_strategy"]
    .map((name) => document.getElementById(`id_${name}`))
    .filter(Boolean);

  // Lists the filled-in settings in the section's heading, so that they show while it is closed.
  function summarise(section, inputs) {
    const heading = section.querySelector(":scope > summary");
    const summary =
      heading?.querySelector(".exchange-summary") ??
      heading?.appendChild(Object.assign(document.createElement("span"), { className: "exchange-summary" }));
    const filled = inputs.filter((input) => input.value.trim());
    const text = filled.map((input) => `${input.labels[0].textContent} ${input.value}`).join(" · ");
    summary?.replaceChildren(text);
  }

  function edit(source) {
    const settings = new Settings(source);
    const inputs = Object.values(settings.inputs);
    if (inputs.length === 0) {
      return; // The user may only view it.
    }
    const model = source.querySelector("select[name$='-model']");
    // A section with errors cannot be closed, and is no <details>.
    const section = inputs[0].closest(".form-row").parentElement;
    const isOpen = () => section.open !== false;
    const parts = build("editor");
    const notices = build("notices");
    parts.text.append(...inputs.map((input) => input.closest(".form-row")));
    parts.text.open = Boolean(parts.text.querySelector(".errorlist"));
    section.append(parts.root);
    source.querySelector("fieldset").after(notices.root);

    const tree = new Tree(parts, settings, redraw);
    const filter = new Filter(parts.filter, settings);
    let draws = 0;
    let autoNow = [];

    async function redraw() {
      const draw = ++draws;
      parts.empty.hidden = Boolean(model.value);
      parts.columns.hidden = !model.value;
      parts.forLog.hidden = !settings.isLog;
      parts.forState.hidden = settings.isLog;
      const top = model.value && isOpen() && (await Level.load(settings, model.value));
      if (top && draw === draws) {
        tree.draw(top);
        await filter.draw(top);
      }
    }

    const question = () => ({
      ...Object.fromEntries(inputs.map((input) => [input.dataset.setting, input.value])),
      ...(isOpen() && { preview: "", key: parts.key.value }),
      ...Object.fromEntries(forSchemas.map((input) => [input.name, input.value])),
      model: model.value,
      idempotent: idempotent.checked,
      handler: handler.value,
      sends: sends.value,
      name: document.getElementById("id_name").value,
    });
    const preview = livePreview(parts, question, (answer) => {
      autoNow = answer?.auto_now ?? [];
      notices.names.textContent = autoNow.join(", ");
      notices.names.closest("[data-auto-now]").hidden = autoNow.length === 0;
    });

    // The schemas have their own request, so that a slow registry does not hold up the preview.
    const schemaParts = { status: parts.verdict, message: parts.schemas };
    const schemas = livePreview(schemaParts, () => ({ ...question(), schemas: "" }), () => {});

    function refresh() {
      summarise(section, inputs);
      if (model.value && isOpen() && forSchemas.some((input) => page.schemaSerdes.split(" ").includes(input.value))) {
        schemas();
      } else {
        Object.values(schemaParts).forEach((part) => part.replaceChildren());
      }
      if (model.value && (isOpen() || idempotent.checked || autoNow.length)) {
        preview();
      }
    }

    function reload() {
      redraw();
      refresh();
    }

    parts.text.addEventListener("input", (event) => (event.detail === "editor" ? refresh() : reload()));
    section.addEventListener("toggle", reload);
    model.addEventListener("change", () => {
      section.open = true;
      reload();
    });
    notices.exclude.addEventListener("click", () => {
      settings.add("exclude", ...autoNow);
      redraw();
    });
    parts.key.addEventListener("input", (event) => {
      event.stopPropagation(); // The preview's key is not an unsaved change of the form.
      refresh();
    });
    // Enter would save the bus, with a condition that is half written.
    parts.columns.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.matches("input")) {
        event.preventDefault();
      }
    });
    idempotent.addEventListener("change", refresh);
    [handler, ...forSchemas].forEach((input) => input.addEventListener("change", refresh));
    sends.addEventListener("change", reload);
    reload();
  }

  document.querySelectorAll("#sources-group .inline-related:not(.empty-form)").forEach(edit);
  document.addEventListener("formset:added", (event) => edit(event.target));
}
